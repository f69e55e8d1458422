// The page: what is open, when its code runs, and where the answers go.
import { createEditor } from "./editor.js";
import { Python, download, downloadPython } from "./python.js";

const SECONDS = { draw: 5, judge: 90 };
const TYPING_PAUSE = 250;

const $ = (id) => document.getElementById(id);
const content = await (await download("content.json")).json();
const entries = Object.values(content.groups).flat();
const files = downloadPython(content.files);
const editor = createEditor($("editor"), { onEdit, onRun: () => run("draw") });

let work; // What is open: its entry, the name it is saved under, its first code, and who wrote it.
let python = new Python(files);
let waiting = null; // The action to run next.
let running = false;
let typing;

// The address is #page=ID, with code=... before it in a shared link.
function open() {
  const address = new URLSearchParams(location.hash.slice(1));
  const entry = entries.find(({ id }) => id === address.get("page")) ?? entries[0];
  const shared = address.has("code");
  // Shared code gets an interpreter to itself, in which none of the student's work ever runs.
  if (work && (shared || work.shared || (running && python.started))) {
    python.end("");
    python = new Python(files);
  }
  work = {
    entry,
    shared,
    allowed: !shared,
    original: address.get("code") ?? entry.code,
    name: `mrpipe ${shared ? address : entry.id}`,
  };
  waiting = null;
  clearTimeout(typing);
  editor.open(saved() ?? work.original);
  document.title = `${entry.title} - mrpipe playground`;
  $("choice").value = shared ? "" : entry.id;
  $("task").innerHTML = entry.task;
  $("lesson").innerHTML = entry.lesson;
  $("lesson").scrollTop = 0;
  $("judge").textContent = entry.grader ? "Grade" : "Check";
  $("lesson-tab").hidden = !entry.lesson;
  $("timeline-tab").hidden = $("link").hidden = true;
  $("consent").hidden = !shared;
  $("trace").replaceChildren();
  show(entry.lesson && !shared ? "lesson" : "trace");
  say("idle", "");
  if (work.allowed) run("draw");
  else $("consent").scrollIntoView();
}

function saved() {
  try {
    return localStorage.getItem(work.name);
  } catch {
    return null; // The first edit says that work cannot be saved.
  }
}

function onEdit() {
  try {
    if (editor.code() === work.original) localStorage.removeItem(work.name);
    else localStorage.setItem(work.name, editor.code());
    $("unsaved").hidden = true;
  } catch {
    $("unsaved").hidden = false;
  }
  $("link").hidden = true;
  if (document.body.dataset.view === "lesson") show("trace");
  clearTimeout(typing);
  if (work.allowed) typing = setTimeout(() => run("draw"), TYPING_PAUSE);
}

// One action runs at a time, and of those that wait only the last counts.
async function run(action) {
  clearTimeout(typing);
  work.allowed = $("consent").hidden = true;
  waiting = action;
  if (running) return;
  running = true;
  while (waiting) await runNext();
  running = false;
}

async function runNext() {
  if (python.ended) python = new Python(files);
  if (!python.started) say("starting", "Starting Python. This takes a few seconds.");
  const { error } = await python.ready();
  if (error === "" || !waiting) return; // Something else was opened.
  const [action, asked, code] = [waiting, work, editor.code()];
  waiting = null;
  if (error) return say("error", error);
  if (action === "judge") say("running", work.entry.grader ? "Grading ..." : "Checking ...");
  else document.body.dataset.state = "running";
  const reply = await python.ask({ action, code, grader: work.entry.grader, seconds: SECONDS[action] });
  if (asked !== work) return;
  if (reply.trace) draw(reply);
  if (code === editor.code()) report(action, reply);
}

function report(action, { error, line, passed, result, printed }) {
  if (action === "draw") $("pictures").classList.toggle("stale", Boolean(error));
  if (error) say("error", error, printed, Number.isInteger(line) ? line : 0);
  else if (passed) say("passed", passed, printed);
  else say("drawn", result, printed);
}

function say(state, message, printed = "", line = 0) {
  document.body.dataset.state = state;
  $("message").className = state;
  $("text").textContent = message;
  $("printed").textContent = printed;
  $("line").textContent = line ? `Line ${line}` : "";
  $("line").onclick = () => editor.goTo(line);
  editor.mark(line, String(message));
}

function draw({ trace, timeline }) {
  frame($("trace"), trace, "Trace");
  $("timeline-tab").hidden = !timeline;
  if (timeline) frame($("timeline"), timeline, "Timeline");
  else if (document.body.dataset.view === "timeline") show("trace");
}

// A picture has no origin, may load nothing, and may run no script but that of mrpipe's figures.
// It replaces the one before only when it has loaded, so that nothing flickers.
function frame(parent, html, title) {
  const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src '${content.figureScript}'`;
  const element = Object.assign(document.createElement("iframe"), { title, sandbox: "allow-scripts" });
  element.srcdoc = `<!doctype html><meta http-equiv="Content-Security-Policy" content="${policy}">${html}`;
  element.onload = () => {
    while (element.previousSibling) element.previousSibling.remove();
  };
  parent.append(element);
}

function show(view) {
  document.body.dataset.view = view;
  for (const tab of $("tabs").querySelectorAll("[value]")) tab.ariaPressed = tab.value === view;
}

async function share() {
  const address = new URLSearchParams({ code: editor.code(), page: work.entry.id });
  $("address").value = new URL(`#${address}`, location);
  $("link").hidden = false;
  $("address").select();
  try {
    await navigator.clipboard.writeText($("address").value);
    $("copied").textContent = "Link copied:";
  } catch {
    $("copied").textContent = "Copy this link:";
  }
}

for (const [label, group] of Object.entries(content.groups)) {
  const options = $("choice").appendChild(Object.assign(document.createElement("optgroup"), { label }));
  options.append(...group.map(({ id, title }) => new Option(title, id)));
}
$("choice").onchange = () => (location.hash = `page=${$("choice").value}`);
$("tabs").onclick = ({ target }) => target.value && show(target.value);
$("allow").onclick = () => run("draw");
$("judge").onclick = () => run("judge");
$("stop").onclick = () => python.end("Stopped.");
$("reset").onclick = () => editor.replace(work.original);
$("share").onclick = share;
$("enlarge").hidden = !document.fullscreenEnabled;
$("enlarge").onclick = async () => {
  await $("pictures").requestFullscreen();
  $(document.body.dataset.view).lastChild?.focus(); // So that the arrow keys step.
};
addEventListener("hashchange", open);
open();
