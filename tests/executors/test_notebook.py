import subprocess

from jupyter_client.manager import start_new_kernel


def test_a_notebook_runs_on_workers_with_fresh_code_and_shows_progress(tmp_path):
    manager, kernel = start_new_kernel(cwd=tmp_path, stderr=subprocess.DEVNULL)

    def cell(code):
        streams = {"stdout": "", "stderr": ""}

        def hear(message):
            if message["msg_type"] == "stream":
                streams[message["content"]["name"]] += message["content"]["text"]

        reply = kernel.execute_interactive(code, output_hook=hear, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        return streams

    try:
        cell("import time\nfrom mrpipe import Processes, map_values\nworkers = Processes(2)")
        call = "print(sum(map_values(f)(enumerate(range(20)), executor=workers).values()))"
        assert cell(f"def f(n): return n\n{call}")["stdout"] == "190\n"
        slow = cell(f"def f(n): return time.sleep(0.15) or -n\n{call}")
        assert slow["stdout"] == "-190\n"
        assert "map " + "█" * 20 in slow["stderr"]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
        kernel.context.destroy()
