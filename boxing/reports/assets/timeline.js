// Compute, communication and memory on one time axis. Dragging zooms in, and a search marks steps.

function setUpTimeline() {
  const canvas = byId("timeline");
  const stages = plan.stages.length ? plan.stages : ["compute"];
  const [LEFT, BAR, ROW] = [98, 24, 30];
  const HEIGHT = 142 + ROW * stages.length;
  const MEMORY = { top: HEIGHT - 78, height: 58 };
  canvas.style.height = `${HEIGHT}px`;
  const timed = plan.steps.filter(({ span }) => lengthOf(span) > 0).sort((a, b) => a.span[0] - b.span[0]);
  const lanes = [
    ...stages.map((name, row) => ({ name, bars: timed.filter((step) => !step.collective && step.stage === row) })),
    { name: "communication", bars: timed.filter((step) => step.collective) },
  ].map((lane, row) => ({ ...lane, top: 4 + ROW * row }));
  const { clock, live } = plan.memory;
  const mostLive = live[plan.memory.index];
  const peakTime = clock[plan.memory.index];
  const wholeRun = [0, plan.seconds || 1e-6];
  // A brief step is widened until it shows, unless so many would then hide the gaps between them.
  const thinnest = Math.min(1.5, 150 / (plan.collectives.length || 1));
  let view = wholeRun;
  let drag = null;
  let found = null;
  const earlier = [];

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
    for (const step of bars) {
      if (step.span[1] < view[0] || step.span[0] > view[1]) continue;
      const box = boxOf(step.span, top);
      context.globalAlpha = !found || found.has(step) ? 1 : 0.15;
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
    Object.assign(context, { globalAlpha: 1, fillStyle: ink, strokeStyle: ink, lineWidth: 2 });
    // A match too thin to see still gets a mark.
    for (const step of bars.filter((bar) => found?.has(bar))) {
      const [left, , across] = boxOf(step.span, top);
      if (across) context.fillRect(left, top + BAR + 1, Math.max(across, 3), 3);
    }
    const chosen = plan.steps[choice.step];
    if (bars.includes(chosen)) context.strokeRect(...boxOf(chosen.span, top));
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

  function drawPeak(context) {
    const [x, step] = [xOf(peakTime), plan.steps[plan.memory.step]];
    if (x < LEFT || x > canvas.clientWidth) return;
    const isRight = x > LEFT + width() / 2;
    Object.assign(context, { globalAlpha: 1, fillStyle: colour("ink"), textAlign: isRight ? "right" : "left" });
    context.fillRect(Math.min(x, canvas.clientWidth - 1), MEMORY.top - 13, 1, MEMORY.height + 13);
    context.fillText(`peak, ${size(mostLive)}, at ${where(step.line)}`, x + (isRight ? -5 : 5), MEMORY.top - 7);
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
    drawPeak(context);
  }

  function stepAt({ offsetX, offsetY }) {
    if (offsetX < LEFT) return undefined;
    const distance = ({ span }) => Math.max(xOf(span[0]) - offsetX, offsetX - xOf(span[1]));
    if (offsetY >= MEMORY.top - 13 && Math.abs(xOf(peakTime) - offsetX) < 5) return plan.steps[plan.memory.step];
    const lane = lanes.find(({ top }) => offsetY >= top && offsetY <= top + BAR);
    const nearest = lane?.bars.length ? largest(lane.bars, (step) => -distance(step)) : undefined;
    return nearest && distance(nearest) < 4 ? nearest : undefined;
  }

  function tipAt(event) {
    const [step, time] = [stepAt(event), timeAt(event.offsetX)];
    if (step) {
      const tensor = step.collective?.members[0].after ?? step.results[0] ?? step.args[0];
      return `${titleOf(step)}, ${duration(lengthOf(step.span))}, ${where(step.line)}: ${plan.tensors[tensor].name}`;
    }
    if (event.offsetY < MEMORY.top) return "Drag to zoom in";
    return `${size(live[clock.findLastIndex((start) => start <= time)] ?? 0)} in use at ${duration(time)}`;
  }

  function show(span) {
    view = span;
    for (const [id, isSpent] of [["whole-run", view === wholeRun], ["zoom-back", !earlier.length]]) {
      // A disabled button would drop the focus.
      if (isSpent && document.activeElement === byId(id)) canvas.focus();
      byId(id).disabled = isSpent;
    }
    draw();
  }

  function zoomTo([start, end]) {
    const length = Math.max(end - start, wholeRun[1] * 1e-7);
    const from = Math.min(Math.max(start, 0), wholeRun[1] - length);
    const next = length >= wholeRun[1] ? wholeRun : [from, from + length];
    if (next[0] === view[0] && next[1] === view[1]) return;
    earlier.push(view);
    show(next);
  }

  const around = (middle, length) => [middle - length / 2, middle + length / 2];
  const middleOf = ([start, end]) => (start + end) / 2;
  const goBack = () => void (earlier.length && show(earlier.pop()));

  function zoomBy(factor) {
    const time = middleOf(plan.steps[choice.step].span);
    zoomTo(around(time >= view[0] && time <= view[1] ? time : middleOf(view), lengthOf(view) / factor));
  }

  // Chooses a step some places along its lane, or the one nearest in time in another lane.
  function move(along, across) {
    const step = plan.steps[choice.step];
    const used = lanes.filter(({ bars }) => bars.length);
    const row = used.findIndex(({ bars }) => bars.includes(step));
    const { bars } = used[Math.max(row, 0) + across] ?? {};
    if (!bars) return;
    const nearest = () => largest(bars, ({ span }) => -Math.abs(middleOf(span) - middleOf(step.span)));
    const next = row < 0 || across ? nearest() : bars[Math.min(Math.max(bars.indexOf(step) + along, 0), bars.length - 1)];
    choose(next.index);
  }

  // A layer's steps come in stretches, such as its forward and its backward pass. Enter goes to each, longest first.
  function setUpSearch() {
    const MOST_SKIPPED = 24;
    const [input, status] = [byId("find-step"), byId("found-steps")];
    let [stretches, current] = [[], -1];
    input.oninput = () => {
      const matches = matcher(input.value);
      found = input.value.trim() ? new Set(timed.filter((step) => matches(wordsOf(step)))) : null;
      [stretches, current] = [[], -1];
      let last = -Infinity;
      timed.forEach((step, at) => {
        if (!found?.has(step)) return;
        if (at - last > MOST_SKIPPED) stretches.push([]);
        stretches.at(-1).push(step);
        last = at;
      });
      const timeOf = (steps) => sum(steps, ({ span }) => lengthOf(span));
      stretches.sort((a, b) => timeOf(b) - timeOf(a));
      status.textContent = !found ? "" : found.size ? `${counted(found.size, "step")}; Enter zooms` : "No step matches";
      draw();
    };
    input.onkeydown = onKeys({
      Enter: ({ shiftKey }) => {
        if (!stretches.length) return;
        current = (shiftKey ? Math.max(current, 0) + stretches.length - 1 : current + 1) % stretches.length;
        const steps = stretches[current];
        const span = [steps[0].span[0], largest(steps, (step) => step.span[1]).span[1]];
        status.textContent = `${counted(found.size, "step")}; place ${current + 1} of ${stretches.length}`;
        zoomTo(around(middleOf(span), 1.2 * lengthOf(span)));
        choose(largest(steps, (step) => lengthOf(step.span)).index);
      },
    });
  }

  canvas.onkeydown = onKeys({
    ArrowLeft: () => move(-1, 0),
    ArrowRight: () => move(1, 0),
    ArrowUp: () => move(0, -1),
    ArrowDown: () => move(0, 1),
    Home: () => move(-Infinity, 0),
    End: () => move(Infinity, 0),
    Enter: () => {
      const { span } = plan.steps[choice.step];
      if (lengthOf(span)) zoomTo(around(middleOf(span), 8 * lengthOf(span)));
    },
    "+": () => zoomBy(2),
    "=": () => zoomBy(2),
    "-": () => zoomBy(1 / 2),
    Backspace: goBack,
  });
  canvas.onpointerdown = (event) => {
    drag = [event.offsetX, event.offsetX];
    canvas.setPointerCapture(event.pointerId);
  };
  // The dragged span is an element over the canvas, so that no step is drawn again until it is let go.
  canvas.onpointermove = (event) => {
    showTip(event, drag ? "" : tipAt(event));
    if (!drag) return;
    drag[1] = Math.min(Math.max(event.offsetX, 0), canvas.clientWidth);
    byId("dragged").hidden = false;
    Object.assign(byId("dragged").style, { left: `${Math.min(...drag)}px`, width: `${Math.abs(lengthOf(drag))}px` });
  };
  canvas.onpointercancel = () => {
    drag = null;
    byId("dragged").hidden = true;
  };
  canvas.onpointerup = (event) => {
    const dragged = drag && Math.abs(lengthOf(drag)) > 4 && drag.map(timeAt).sort((a, b) => a - b);
    canvas.onpointercancel();
    if (dragged && lengthOf(dragged)) zoomTo(dragged);
    else if (!dragged && stepAt(event)) choose(stepAt(event).index);
  };
  canvas.onpointerleave = (event) => showTip(event, "");
  byId("whole-run").onclick = () => zoomTo(wholeRun);
  byId("zoom-back").onclick = goBack;
  byId("to-peak").onclick = () => choose(plan.memory.step);
  setUpSearch();
  choice.listeners.push(() => {
    const [start, end] = plan.steps[choice.step].span;
    const shift = end < view[0] || start > view[1] ? Math.max(start - lengthOf(view) / 3, 0) - view[0] : 0;
    show(shift ? view.map((time) => time + shift) : view);
  });
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
}

// In order, and joined where they overlap, as those of a pipeline's stages do.
const idleSpans = [];
for (const [start, end] of plan.collectives.map(({ idle }) => idle).sort((a, b) => a[0] - b[0])) {
  const last = idleSpans.at(-1);
  if (last && start <= last[1]) last[1] = Math.max(last[1], end);
  else if (end > start) idleSpans.push([start, end]);
}

// The parts of a span in which the rank has nothing to compute.
function idleDuring([start, end]) {
  let [low, high] = [0, idleSpans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (idleSpans[middle][1] > start) high = middle;
    else low = middle + 1;
  }
  const parts = [];
  for (; idleSpans[low]?.[0] < end; low++) parts.push([Math.max(idleSpans[low][0], start), Math.min(idleSpans[low][1], end)]);
  return parts;
}
