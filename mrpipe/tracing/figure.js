// A notebook runs this once for each figure, so it takes those that have not been taken.
document.querySelectorAll(".mr-trace:not([data-live])").forEach((root) => {
  root.dataset.live = "true";
  const all = (selector, within = root) => [...within.querySelectorAll(selector)];
  const one = (selector) => root.querySelector(selector);
  const numbers = (text) => text.split(" ").filter(Boolean).map(Number);

  // A moment is one column of one step. Position 0 shows them all.
  const moments = all(".mr-column");
  const items = [];
  const wires = [];
  let position = 0;
  let chosen = null;

  for (const step of all(".mr-step")) {
    const columns = all(".mr-column", step);
    for (const element of all(".mr-item", step)) {
      const { item, column, sources } = element.dataset;
      const moment = moments.indexOf(columns.find((each) => each.dataset.column === column)) + 1;
      items[item] = { element, step, moment, sources: numbers(sources), targets: [] };
    }
  }
  for (const item of items) {
    item.sources = item.sources.map((number) => items[number]);
    item.sources.forEach((source) => source.targets.push(item));
  }

  for (const step of all(".mr-step")) {
    const svg = drawn(step, "svg", "mr-wires");
    const own = [];
    for (const to of items.filter((item) => item.step === step)) {
      for (const from of to.sources) {
        if (from.step !== step || from.moment !== to.moment - 1) continue;
        const element = drawn(svg, "path", "mr-wire");
        const coloured = to.element.style.cssText ? to : from;
        element.style.cssText = coloured.element.style.cssText;
        own.push({ element, from, to });
      }
    }
    wires.push(...own);
    new ResizeObserver(() => route(step, own)).observe(step);
  }

  function drawn(parent, tag, name) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    element.classList.add(name);
    return parent.appendChild(element);
  }

  function route(step, own) {
    const frame = step.getBoundingClientRect();
    const middle = (box) => box.top + box.height / 2 - frame.top;
    const ends = own.map(({ from, to }) => [from, to].map((i) => i.element.getBoundingClientRect()));
    ends.forEach(([a, b], index) => {
      const [start, stop] = [a.right - frame.left, b.left - frame.left];
      const bend = (start + stop) / 2;
      const path = `M${start} ${middle(a)}C${bend} ${middle(a)} ${bend} ${middle(b)} ${stop} ${middle(b)}`;
      own[index].element.setAttribute("d", path);
    });
  }

  function reached(start, direction) {
    const found = new Set([start]);
    for (const item of found) item[direction].forEach((next) => found.add(next));
    return found;
  }

  function story(behind) {
    const origins = [...behind].map((item) => item.element.dataset).filter((data) => data.place);
    const names = new Map(origins.map(({ place, origin }) => [place, origin]));
    const places = [...names.keys()].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const listed = places.slice(0, 8).map((place) => names.get(place)).join(", ");
    const more = places.length > 8 ? ` and ${places.length - 8} more` : "";
    const scope = root.dataset.complete === "true" ? "" : " on this page";
    const key = chosen.element.firstChild.textContent;
    if (!places.length) return `Key ${key} comes from no input record${scope}.`;
    const noun = places.length > 1 ? "records" : "record";
    return `Key ${key} comes from the input ${noun} ${listed}${more}${scope}.`;
  }

  function paint() {
    const last = position || moments.length;
    const behind = chosen ? reached(chosen, "sources") : new Set();
    const ahead = chosen ? reached(chosen, "targets") : new Set();
    const mark = (element, moment, lit) => {
      element.classList.toggle("mr-later", moment > last);
      element.classList.toggle("mr-lit", lit);
      element.classList.toggle("mr-dim", Boolean(chosen) && !lit);
    };
    for (const item of items) {
      mark(item.element, item.moment, behind.has(item) || ahead.has(item));
      item.element.setAttribute("aria-pressed", item === chosen);
    }
    for (const { element, from, to } of wires) {
      mark(element, to.moment, behind.has(to) || ahead.has(from));
    }
    moments.forEach((column, index) => {
      column.classList.toggle("mr-later", index >= last);
      column.classList.toggle("mr-now", index + 1 === position);
    });
    one(".mr-position").textContent = position ? `${position} / ${moments.length}` : "all";
    one(".mr-caption").textContent = chosen
      ? story(behind)
      : (moments[position - 1]?.dataset.caption ??
        "Step through with the arrow keys. Click any record to follow it.");
  }

  function go(to) {
    position = (to + moments.length + 1) % (moments.length + 1);
    if (position && chosen?.moment > position) chosen = null;
    paint();
    if (alone) moments[position - 1]?.parentElement.scrollIntoView({ block: "nearest" });
  }

  function choose(item) {
    chosen = item === chosen ? null : item;
    paint();
  }

  const keys = {
    ArrowRight: () => go(position + 1),
    ArrowLeft: () => go(position - 1),
    Escape: () => choose(null),
  };
  // On a page of its own it hears every key. In a notebook, only while it has the focus.
  const alone = root.parentElement.classList.contains("mr-page");
  (alone ? document : root).addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    // A record that a step hides would take the focus with it.
    if (event.target.matches(".mr-item") && event.key !== "Escape") root.focus({ preventScroll: true });
    keys[event.key]();
  });
  one(".mr-next").addEventListener("click", keys.ArrowRight);
  one(".mr-back").addEventListener("click", keys.ArrowLeft);
  one(".mr-steps").addEventListener("click", (event) => {
    choose(items[event.target.closest(".mr-item")?.dataset.item] ?? null);
  });
  one(".mr-controls").hidden = false;
  paint();
});
