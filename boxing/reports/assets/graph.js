// The steps from left to right. Only those in view are in the document, so any size scrolls smoothly.

function setUpGraph() {
  const [pane, extent, view] = ["graph", "graph-extent", "graph-view"].map(byId);
  const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [116, 34, 146, 48, 10];
  const MOST_EDGES = 1500;
  const corners = plan.steps.map(({ place }) => [MARGIN + place[0] * COLUMN, MARGIN + place[1] * ROW]);
  const reach = (axis) => corners.reduce((most, corner) => Math.max(most, corner[axis]), 0) + 2 * MARGIN;
  const [fullWidth, fullHeight] = [reach(0) + WIDTH, reach(1) + HEIGHT];
  const edges = plan.steps.flatMap((step, to) =>
    [...new Set(step.args.map((arg) => plan.tensors[arg].step))].map((from) => ({ from, to })),
  );
  let zoom = Math.min(Math.max(pane.clientWidth / fullWidth, 0.85), 1);

  function edge({ from, to }) {
    const [x0, y0] = [corners[from][0] + WIDTH, corners[from][1] + HEIGHT / 2];
    const [x1, y1] = [corners[to][0], corners[to][1] + HEIGHT / 2];
    const bend = (COLUMN - WIDTH) / 2;
    const curve = (x, y, endX, endY) => `C${x + bend},${y} ${endX - bend},${endY} ${endX},${endY}`;
    const isFar = x1 - x0 > COLUMN;
    // An edge that skips columns runs between the rows, not through the steps.
    const lane = y0 + ROW / 2;
    const path = isFar
      ? `${curve(x0, y0, x0 + 2 * bend, lane)} H${x1 - 2 * bend} ${curve(x1 - 2 * bend, lane, x1, y1)}`
      : curve(x0, y0, x1, y1);
    const kind = from === choice.step || to === choice.step ? "chosen" : x1 - x0 > 4 * COLUMN ? "far" : "";
    return svg("path", { class: `edge ${kind}`, d: `M${x0},${y0} ${path}` });
  }

  function box(index) {
    const step = plan.steps[index];
    const { collective } = step;
    const count = collective?.members.length ?? 1;
    const name = collective ? `#${collective.number} ${step.op}` : step.name;
    const shortened = collective || step.role === "compute" ? clipped : ending;
    const carried = collective && (count > 1 ? `${counted(count, "tensor")}, ` : "") + size(collective.bytes);
    const classes = `step pick ${step.role} ${index === choice.step ? "chosen" : ""}`;
    const rect = (shift) => svg("rect", { x: shift, y: -shift, width: WIDTH, height: HEIGHT, rx: 5 });
    return svg(
      "g",
      { class: classes, transform: `translate(${corners[index]})`, click: () => choose(index) },
      svg("title", {}, `${titleOf(step)}\n${where(step.line)}`),
      (count > 1 ? [6, 3, 0] : [0]).map(rect),
      svg("text", { x: WIDTH / 2, y: 14 }, shortened(name, 18)),
      svg("text", { x: WIDTH / 2, y: 27 }, clipped(carried ?? mapOf(step.results[0] ?? step.args[0]).layout, 22)),
    );
  }

  function draw() {
    Object.assign(extent.style, { width: `${fullWidth * zoom}px`, height: `${fullHeight * zoom}px` });
    const width = Math.min(pane.clientWidth, fullWidth * zoom);
    const height = Math.min(pane.clientHeight, fullHeight * zoom);
    const [left, top, across, down] = [pane.scrollLeft, pane.scrollTop, width, height].map((pixels) => pixels / zoom);
    filled(view, { width, height, viewBox: `${left} ${top} ${across} ${down}` }, []);
    const seen = corners.map(([x, y]) => x > left - COLUMN && x < left + across && y > top - ROW && y < top + down);
    const touching = edges.filter(({ from, to }) => seen[from] || seen[to]);
    touching.sort((a, b) => (seen[b.from] && seen[b.to]) - (seen[a.from] && seen[a.to]));
    const boxes = seen.flatMap((isSeen, index) => (isSeen ? [box(index)] : []));
    view.replaceChildren(...touching.slice(0, MOST_EDGES).map(edge), ...boxes);
  }

  function centre([x, y]) {
    draw();
    pane.scrollTo(x * zoom - pane.clientWidth / 2, y * zoom - pane.clientHeight / 2);
    draw();
  }

  function zoomBy(factor) {
    const middle = [(pane.scrollLeft + pane.clientWidth / 2) / zoom, (pane.scrollTop + pane.clientHeight / 2) / zoom];
    zoom = Math.min(Math.max(zoom * factor, 0.2), 2);
    centre(middle);
  }

  byId("zoom-in").onclick = () => zoomBy(1.4);
  byId("zoom-out").onclick = () => zoomBy(1 / 1.4);
  // Of these steps, the one that lies nearest to the chosen one.
  function moveAmong(steps) {
    const [x, y] = corners[choice.step];
    if (steps.length) choose(largest(steps, (step) => -Math.hypot(corners[step][0] - x, corners[step][1] - y)));
  }

  function moveInColumn(sign) {
    const [x, y] = corners[choice.step];
    moveAmong([...corners.keys()].filter((step) => corners[step][0] === x && sign * (corners[step][1] - y) > 0));
  }

  pane.onkeydown = onKeys({
    ArrowLeft: () => moveAmong(edges.filter(({ to }) => to === choice.step).map(({ from }) => from)),
    ArrowRight: () => moveAmong(edges.filter(({ from }) => from === choice.step).map(({ to }) => to)),
    ArrowUp: () => moveInColumn(-1),
    ArrowDown: () => moveInColumn(1),
    "+": () => zoomBy(1.4),
    "-": () => zoomBy(1 / 1.4),
  });
  pane.onscroll = draw;
  addEventListener("resize", draw);
  choice.listeners.push(() => {
    const [x, y] = corners[choice.step];
    const [left, top] = [x * zoom - pane.scrollLeft, y * zoom - pane.scrollTop];
    const fits = left + WIDTH * zoom <= pane.clientWidth && top + HEIGHT * zoom <= pane.clientHeight;
    if (left >= 0 && top >= 0 && fits) draw();
    else centre([x + WIDTH / 2, y + HEIGHT / 2]);
  });
  draw();
}
