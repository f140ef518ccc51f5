// A button that copies `text`, and unfolds it for browsers that refuse.
function render({ model, el }) {
  const LABEL = "Copy as code";
  const button = Object.assign(document.createElement("button"), { textContent: LABEL });
  button.className = "jupyter-button widget-button jupyter-widgets";
  button.title = "Python that gives this result without the widget";
  button.onclick = async () => {
    model.set("expanded", true);
    model.save_changes();
    try {
      await navigator.clipboard.writeText(model.get("text"));
      button.textContent = "Copied";
    } catch {
      button.textContent = "Copy it below";
    }
    setTimeout(() => (button.textContent = LABEL), 2000);
  };
  el.append(button);
}

export default { render };
