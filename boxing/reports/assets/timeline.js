// Compute, communication and memory on one time axis. Dragging zooms in.

function setUpTimeline() {
  const canvas = byId("timeline");
  const stages = plan.stages.length ? plan.stages : ["compute"];
  const [LEFT, BAR, ROW] = [98, 24, 30];
  const HEIGHT = 130 + ROW * stages.length;
  const MEMORY = { top: HEIGHT - 78, height: 58 };
  canvas.style.height = `${HEIGHT}px`;
  const timed = plan.steps.map((step, index) => ({ step, index })).filter(({ step }) => lengthOf(step.span) > 0);
  const lanes = [
    ...stages.map((name, row) => ({ name, bars: timed.filter(({ step }) => !step.collective && step.stage === row) })),
    { name: "communication", bars: timed.filter(({ step }) => step.collective) },
  ].map((lane, row) => ({ ...lane, top: 4 + ROW * row }));
  const { clock, live } = plan.memory;
  const mostLive = live.reduce((a, b) => Math.max(a, b), 0);
  const wholeRun = [0, plan.seconds || 1e-6];
  // A brief step is widened until it shows, unless so many would then hide the gaps between them.
  const thinnest = Math.min(1.5, 150 / (plan.collectives.length || 1));
  let view = wholeRun;
  let drag = null;

  const width = () => canvas.clientWidth - LEFT;
  const xOf = (time) => LEFT + ((time - view[0]) / lengthOf(view)) * width();
  const timeAt = (x) => view[0] + (Math.min(Math.max(x - LEFT, 0), width()) / width()) * lengthOf(view);

  function boxOf([start, end], top) {
    const [left, right] = [Math.max(xOf(start), LEFT - 3), Math.min(xOf(end), canvas.clientWidth + 3)];
    if (right < left) return [0, 0, 0, 0];
    return [left, top, right - left > 3 ? right - left - 1 : Math.max(right - left, thinnest), BAR];
  }

  function drawLane(context, { top, bars }) {
    const [compute, waited, hidden, ink] = ["compute", "collective", "hidden", "ink"].map(colour);
    for (const { step } of bars) {
      const box = boxOf(step.span, top);
      context.fillStyle = step.collective ? hidden : compute;
      context.fillRect(...box);
      if (step.collective) {
        // The rank may be idle for this one while it waits for a later one, queued behind it.
        context.fillStyle = waited;
        for (const span of idleDuring(step.span)) context.fillRect(...boxOf(span, top));
      }
      const name = step.collective ? `#${step.collective.number} ${step.collective.kind}` : step.name;
      if (box[2] > 30 && box[2] > context.measureText(name).width + 10) {
        context.fillStyle = step.collective ? ink : "#fff";
        context.fillText(name, box[0] + 6, top + BAR / 2 + 1);
      }
    }
    const chosen = bars.find(({ index }) => index === choice.step);
    Object.assign(context, { strokeStyle: ink, lineWidth: 2 });
    if (chosen) context.strokeRect(...boxOf(chosen.step.span, top));
  }

  function drawMemory(context) {
    const bottom = MEMORY.top + MEMORY.height;
    const within = (time) => Math.min(Math.max(xOf(time), 0), canvas.clientWidth + 3);
    context.beginPath();
    context.moveTo(0, bottom);
    live.forEach((bytes, at) => {
      const y = bottom - (bytes / (mostLive || 1)) * MEMORY.height;
      context.lineTo(within(clock[at]), y);
      context.lineTo(within(clock[at + 1] ?? wholeRun[1]), y);
    });
    Object.assign(context, { fillStyle: colour("memory"), strokeStyle: colour("memory"), lineWidth: 1.2 });
    context.stroke();
    context.lineTo(within(wholeRun[1]), bottom);
    context.globalAlpha = 0.2;
    context.fill();
  }

  function drawAxes(context) {
    context.fillStyle = colour("quiet");
    for (const { name, top } of lanes) context.fillText(name, 0, top + BAR / 2, LEFT - 6);
    context.fillText("memory in use", 0, MEMORY.top + 2);
    context.fillText(`0 to ${size(mostLive)}`, 0, MEMORY.top + 17);
    const rough = lengthOf(view) / Math.max(width() / 110, 1);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const gap = decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough * 0.999);
    const [unit, scale] = view[1] >= 1 ? ["s", 1] : view[1] >= 1e-3 ? ["ms", 1e3] : ["µs", 1e6];
    for (let tick = Math.ceil(view[0] / gap); xOf(tick * gap) < canvas.clientWidth - 45; tick++) {
      context.fillStyle = colour("rule");
      context.fillRect(xOf(tick * gap), 0, 1, HEIGHT - 4);
      context.fillStyle = colour("quiet");
      context.fillText(`${+(tick * gap * scale).toPrecision(8)} ${unit}`, xOf(tick * gap) + 4, HEIGHT - 8);
    }
  }

  function draw() {
    if (width() <= 0) return;
    const context = contextOf(canvas, canvas.clientWidth, HEIGHT);
    drawAxes(context);
    context.rect(LEFT, 0, width(), HEIGHT);
    context.clip();
    for (const lane of lanes) drawLane(context, lane);
    drawMemory(context);
    if (drag) context.fillRect(drag[0], 0, lengthOf(drag), HEIGHT);
  }

  function barAt({ offsetX, offsetY }) {
    const lane = lanes.find(({ top }) => offsetY >= top && offsetY <= top + BAR);
    const distance = ({ step }) => Math.max(xOf(step.span[0]) - offsetX, offsetX - xOf(step.span[1]));
    const near = lane && offsetX >= LEFT ? lane.bars.filter((bar) => distance(bar) < 4) : [];
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }

  function tipAt(event) {
    const step = barAt(event)?.step;
    if (step) return `${titleOf(step)}, ${duration(lengthOf(step.span))}, ${plan.lines[step.line].where}`;
    const time = timeAt(event.offsetX);
    if (event.offsetY < MEMORY.top) return "Drag to zoom in";
    return `${size(live[clock.findLastIndex((start) => start <= time)] ?? 0)} in use at ${duration(time)}`;
  }

  function show(span) {
    view = span;
    byId("whole-run").disabled = view === wholeRun;
    draw();
  }

  canvas.onpointerdown = (event) => {
    drag = [event.offsetX, event.offsetX];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    showTip(event, drag ? "" : tipAt(event));
    if (!drag) return;
    drag[1] = event.offsetX;
    draw();
  };
  canvas.onpointerup = (event) => {
    const dragged = drag && Math.abs(lengthOf(drag)) > 4 && drag.map(timeAt).sort((a, b) => a - b);
    drag = null;
    show(dragged && lengthOf(dragged) > wholeRun[1] * 1e-7 ? dragged : view);
    if (!dragged && barAt(event)) choose(barAt(event).index);
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = (event) => showTip(event, "");
  byId("whole-run").onclick = () => show(wholeRun);
  choice.listeners.push(() => {
    const [start, end] = plan.steps[choice.step].span;
    const shift = end < view[0] || start > view[1] ? Math.max(start - lengthOf(view) / 3, 0) - view[0] : 0;
    show(shift ? view.map((time) => time + shift) : view);
  });
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
}

const idleSpans = plan.collectives
  .map(({ idle }) => idle)
  .filter((span) => lengthOf(span) > 0)
  .sort((a, b) => a[0] - b[0]);

// The parts of a span in which the rank has nothing to compute.
function idleDuring([start, end]) {
  const meeting = idleSpans.filter((idle) => idle[0] < end && idle[1] > start);
  return meeting.map((idle) => [Math.max(idle[0], start), Math.min(idle[1], end)]);
}
