"""A container's limits, as Linux shows them in files."""

import pytest

from mrpipe.engine.machine import machine_cores, machine_memory

V1 = "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n1:name=systemd:/\n"


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"cpu.max": "50000 100000", "memory.max": "123456"}),
        (
            "0::/a/b\n",
            {
                "a/cpu.max": "100000 100000",
                "a/b/cpu.max": "max 100000",
                "a/memory.max": "max",
                "a/b/memory.max": "123456",
            },
        ),
        (
            V1,
            {
                "cpu/cpu.cfs_quota_us": "20000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(2**63 - 4096),
                "memory/docker/abc/memory.limit_in_bytes": "123456",
            },
        ),
    ],
)
def test_the_limits_of_a_control_group_or_its_ancestors_count(groups, files, tmp_path):
    write(tmp_path, groups, files)
    assert (machine_cores(tmp_path), machine_memory(tmp_path)) == (1, 123456)


def test_a_group_without_limits_has_the_whole_machine(tmp_path):
    whole = machine_cores(tmp_path), machine_memory(tmp_path)
    write(tmp_path, V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"})
    assert (machine_cores(tmp_path), machine_memory(tmp_path)) == whole


def write(root, groups, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **named}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
