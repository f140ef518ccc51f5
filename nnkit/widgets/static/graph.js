// Zooming, panning, searching and selecting. Python draws the SVG and the strip, and escapes every name in them.
const FRAME = `
  <div class="nnkit-strip"></div>
  <div class="nnkit-tools">
    <input type="search" placeholder="Find a layer (Enter for the next)" aria-label="Find a layer">
    <button data-zoom="0.8" title="Zoom out">−</button>
    <button data-zoom="1.25" title="Zoom in (Ctrl and the wheel)">+</button>
    <button data-fit title="Show the whole network">Fit</button>
    <button data-reset title="Actual size">1:1</button>
  </div>
  <div class="nnkit-canvas" tabindex="0"></div>`;

function render({ model, el }) {
  el.classList.add("nnkit-graph");
  el.innerHTML = FRAME;
  const [strip, tools, canvas] = el.children;
  const search = tools.querySelector("input");
  const svg = () => canvas.querySelector("svg");
  const nodes = () => [...canvas.querySelectorAll("[data-layer]")];
  let zoom = 1;

  function size() {
    if (!svg()) return;
    const { width, height } = svg().viewBox.baseVal;
    Object.assign(svg().style, { width: `${width * zoom}px`, height: `${height * zoom}px` });
  }

  // The point at (x, y) of the canvas stays where it is.
  function zoomTo(wanted, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const before = zoom;
    const [left, top] = [canvas.scrollLeft + x, canvas.scrollTop + y];
    zoom = Math.min(Math.max(wanted, 0.005), 3);
    size();
    canvas.scrollTo((left * zoom) / before - x, (top * zoom) / before - y);
  }

  function bringIntoView(node) {
    const [box, view] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
    if (box.top < view.top || box.bottom > view.bottom || box.left < view.left || box.right > view.right) {
      const across = box.left + box.width / 2 - view.left - view.width / 2;
      canvas.scrollBy(across, box.top + box.height / 2 - view.top - view.height / 2);
    }
  }

  function highlight() {
    for (const marked of el.querySelectorAll(".nnkit-selected")) marked.classList.remove("nnkit-selected");
    for (const node of el.querySelectorAll(`[data-layer="${model.get("selected")}"]`)) {
      node.classList.add("nnkit-selected");
    }
  }

  function follow() {
    highlight();
    const node = canvas.querySelector(".nnkit-selected");
    if (!node) return;
    if (zoom < 0.4) zoomTo(1);
    bringIntoView(node);
  }

  function select(index) {
    if (!(index >= 0 && index < nodes().length)) return;
    model.set("selected", index);
    model.save_changes();
    follow();
  }

  function draw() {
    const extent = () => svg()?.getAttribute("viewBox");
    const [before, left, top] = [extent(), canvas.scrollLeft, canvas.scrollTop];
    canvas.innerHTML = model.get("svg");
    strip.innerHTML = model.get("strip");
    if (extent() !== before) zoom = 1;
    size();
    highlight();
    if (extent() === before) canvas.scrollTo(left, top);
    else showStart();
  }

  function showStart() {
    canvas.scrollTo(0, 0);
    if (nodes().length && canvas.clientWidth) bringIntoView(nodes()[0]);
  }

  function find(skip) {
    const describe = (node) => `${node.querySelector("text").textContent} ${node.dataset.name}`.toLowerCase();
    const wanted = search.value.trim().toLowerCase();
    const matches = nodes().filter((node) => describe(node).includes(wanted));
    search.classList.toggle("nnkit-missing", !matches.length);
    const from = (model.get("selected") ?? -1) + skip;
    const match = matches.find((node) => Number(node.dataset.layer) >= from) ?? matches[0];
    if (wanted && match) select(Number(match.dataset.layer));
  }

  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  };
  strip.onclick = (event) => select(Number(event.target.closest("[data-layer]")?.dataset.layer));
  canvas.onclick = (event) => dragged < 5 && strip.onclick(event);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const view = canvas.getBoundingClientRect();
    zoomTo(zoom * Math.exp(-event.deltaY / 400), event.clientX - view.left, event.clientY - view.top);
  };
  canvas.dataset.lmSuppressShortcuts = "true";
  canvas.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select((model.get("selected") ?? -1) + step);
  };
  search.oninput = () => find(0);
  search.onkeydown = (event) => event.key === "Enter" && find(1);
  tools.onclick = ({ target }) => {
    if (!svg()) return;
    const { width, height } = svg().viewBox.baseVal;
    if (target.dataset.zoom) zoomTo(zoom * Number(target.dataset.zoom));
    if ("fit" in target.dataset) zoomTo(Math.min(canvas.clientWidth / width, canvas.clientHeight / height, 1) * 0.99);
    if ("reset" in target.dataset) zoomTo(1);
  };

  // The canvas has no size until it is on the page.
  const firstSize = new ResizeObserver(() => {
    if (!canvas.clientWidth) return;
    firstSize.disconnect();
    showStart();
    follow();
  });
  firstSize.observe(canvas);
  model.on("change:svg", draw);
  model.on("change:selected", follow);
  draw();
  return () => firstSize.disconnect();
}

export default { render };
