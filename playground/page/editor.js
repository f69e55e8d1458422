// The code editor.
import { indentWithTab } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { indentUnit } from "@codemirror/language";
import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { EditorState, Prec } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { basicSetup } from "codemirror";

export function createEditor(parent, { onEdit, onRun }) {
  const extensions = [
    basicSetup,
    python(),
    indentUnit.of("    "),
    lintGutter(),
    Prec.high(keymap.of([{ key: "Mod-Enter", run: () => (onRun(), true) }])),
    keymap.of([indentWithTab]),
    EditorView.lineWrapping,
    EditorView.contentAttributes.of({ "aria-label": "The job and its data, in Python" }),
    EditorView.updateListener.of((update) => update.docChanged && onEdit()),
  ];
  const view = new EditorView({ parent });
  const line = (number) => view.state.doc.line(Math.min(Math.max(number, 1), view.state.doc.lines));
  return {
    code: () => view.state.doc.toString(),
    open: (doc) => view.setState(EditorState.create({ doc, extensions })),
    // As an edit, so that it can be undone.
    replace: (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
    mark(number, message) {
      const { from, to, text } = line(number || 1);
      const marks = [{ from: from + Math.max(text.search(/\S/), 0), to, message, severity: "error" }];
      view.dispatch(setDiagnostics(view.state, number ? marks : []));
    },
    goTo(number) {
      view.dispatch({ selection: { anchor: line(number).to }, scrollIntoView: true });
      view.focus();
    },
  };
}
