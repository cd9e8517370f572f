// Drawing the charts that charts.py describes, with Plotly.

const GRID = "#e9ecf1";
const HEIGHT = 260;
const MOST_BARS = 120;
const MOST_MARKERS = 30;
const MOST_WRITTEN_CELLS = 80;

// Plotly reads tags and links in every label.
const plain = (text) => text.replace(/[&<>]/g, (sign) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[sign]);
const scaled = (value, factor) => (value == null ? null : value * factor);
const axis = (title, more) => ({
  title: { text: plain(title), standoff: 8, font: { size: 12 } },
  gridcolor: GRID,
  zerolinecolor: "#c9d0da",
  automargin: true,
  ticklabelstandoff: 4,
  ...more,
});
const namedAxis = (labels, more) =>
  axis("", { type: "category", categoryarray: labels, showgrid: false, ...more });

function roundAxis(rows) {
  const few = rows.length <= 12 && { dtick: 1 };
  // A range that changed with each round would undo the reader's zoom.
  const autorangeoptions = { minallowed: 0.5, maxallowed: rows.length + 0.5 };
  return axis("Round", { autorangeoptions, showgrid: false, zeroline: false, ...few });
}

function line(rows, y, { label, colour, dash }, more) {
  const isSparse = y.filter((value) => value != null).length <= MOST_MARKERS;
  return {
    x: rows.map((row) => row.round),
    y,
    name: plain(label),
    mode: isSparse ? "lines+markers" : "lines",
    connectgaps: true,
    line: { color: colour, width: 1.8, dash },
    marker: { color: colour, size: 6 },
    ...more,
  };
}

const seriesLine = (rows, series, more) =>
  line(rows, rows.map((row) => scaled(row.figures[series.column], series.factor)), series, more);

const deviceValues = (rows, { column, factor }, device) =>
  rows.map((row) => scaled(row.devices[column]?.[device], factor));

// Each form gives its traces, its part of the layout, and what a click on a point selects.
const FORMS = {
  lines: (chart, rows) => ({
    traces: chart.series.map((series) => seriesLine(rows, series)),
    layout: { hovermode: "x unified" },
  }),

  stack(chart, rows) {
    const steps = (series) => ({
      mode: "lines", stackgroup: "all", fillcolor: series.colour, line: { shape: "hvh", width: 0, color: series.colour },
    });
    const style = rows.length <= MOST_BARS ? () => ({ type: "bar" }) : steps;
    return {
      traces: chart.series.map((series) => seriesLine(rows, series, style(series))),
      layout: { hovermode: "x unified", barmode: "stack", bargap: rows.length < 4 ? 0.7 : 0.2 },
    };
  },

  "device-lines": (chart, rows, labels, colours) => ({
    traces: labels.map((label, device) =>
      line(rows, deviceValues(rows, chart.series[0], device), { label, colour: colours[device] }, {
        connectgaps: false,
        text: rows.map(() => plain(label)),
        hovertemplate: "%{text}, round %{x}: <b>%{y:.4~g}</b><extra></extra>",
      })),
    layout: { hovermode: "closest" },
    select: (point) => [point.x, point.curveNumber],
  }),

  "one-device"(chart, rows, labels, colours) {
    const all = labels.map((_, device) => deviceValues(rows, chart.series[0], device));
    const medians = rows.map((_, at) => {
      const known = Float64Array.from(all.map((values) => values[at]).filter((value) => value != null)).sort();
      return known.length ? (known[(known.length - 1) >> 1] + known[known.length >> 1]) / 2 : null;
    });
    return {
      traces: [
        line(rows, all[chart.device], { label: labels[chart.device], colour: colours[0] }, { connectgaps: false }),
        line(rows, medians, { label: "Median of all", colour: "#8793a5", dash: "dot" }, { mode: "lines" }),
      ],
      layout: { hovermode: "x unified" },
      select: (point) => [point.x, chart.device],
    };
  },

  heat(chart, rows, labels) {
    const z = labels.map((_, device) => deviceValues(rows, chart.series[0], device));
    const sizes = Float64Array.from(z.flat().filter((value) => value != null), Math.abs).sort();
    const top = sizes[Math.ceil(chart.heat.quantile * (sizes.length - 1))] || 1;
    const { colours, signed } = chart.heat;
    const y = labels.map(plain);
    const gap = Math.max(rows.length, labels.length) <= MOST_MARKERS ? 2 : 0;
    const trace = {
      type: "heatmap", x: rows.map((row) => row.round), y, z,
      xgap: gap, ygap: gap,
      zmin: signed ? -top : 0, zmax: top,
      colorscale: colours.map((colour, place) => [place / (colours.length - 1), colour]),
      colorbar: { title: { text: plain(chart.axis), side: "right", font: { size: 12 } }, thickness: 10, outlinewidth: 0 },
      texttemplate: rows.length <= 8 && sizes.length <= MOST_WRITTEN_CELLS ? "%{z:.3~g}" : "",
      hovertemplate: "%{y}, round %{x}: <b>%{z:.4~g}</b><extra></extra>",
    };
    const height = Math.min(460, Math.max(HEIGHT, 70 + 14 * labels.length));
    return {
      traces: [trace],
      layout: { height, yaxis: namedAxis(y, { autorange: "reversed" }) },
      select: (point) => [point.x, point.pointIndex[0]],
    };
  },

  "device-bars"(chart, rows, labels, colours, totals) {
    const { column, factor, colour } = chart.series[0];
    const x = labels.map(plain);
    const y = totals.map((total) => scaled(total[column], factor));
    const hovertemplate = "%{x}: <b>%{y:.4~g}</b><extra></extra>";
    return {
      traces: [{ type: "bar", x, y, marker: { color: colour }, hovertemplate }],
      layout: { xaxis: namedAxis(x, { nticks: 20 }) },
      select: (point) => [rows.length, point.pointIndex],
    };
  },
};

// Plotly keeps the reader's zoom and hidden lines for as long as `uirevision` stays the same.
function plot(figure, { key, title, caption }, { traces, layout }, uirevision) {
  if (!figure.firstChild) fill(figure, element("figcaption"), element("div"));
  fill(figure.firstChild, heading(title, caption));
  const settings = {
    height: HEIGHT,
    margin: { l: 8, r: 8, t: 12, b: 8 },
    font: { family: getComputedStyle(figure).fontFamily, size: 12, color: "#465163" },
    showlegend: traces.length > 1,
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.01, yanchor: "bottom", itemwidth: 30 },
    hoverlabel: { namelength: -1 },
    uirevision,
    ...layout,
  };
  figure.lastChild.style.height = `${settings.height}px`;
  return Plotly.react(figure.lastChild, traces, settings, {
    displaylogo: false,
    typesetMath: false,
    modeBarButtons: [["toImage", "autoScale2d"]],
    toImageButtonOptions: { format: "svg", filename: key },
  });
}

async function drawChart(figure, chart, rows, view, onSelect) {
  const drawn = FORMS[chart.form](chart, rows, view.labels, view.colours, view.devices);
  const yaxis = axis(chart.axis, { rangemode: chart.from_zero ? "tozero" : "normal", hoverformat: ".4~g" });
  if (chart.counts) Object.assign(yaxis, { dtick: 1 });
  drawn.layout = { xaxis: roundAxis(rows), yaxis, ...drawn.layout };
  const area = await plot(figure, chart, drawn, `${view.genesis} ${chart.form} ${chart.device}`);
  const select = drawn.select ?? ((point) => [point.x, null]);
  area.removeAllListeners("plotly_click");
  area.on("plotly_click", ({ points }) => onSelect(...select(points[0])));
}

function drawTimeline(figure, timeline, parts) {
  const lanes = timeline.lanes.map(plain);
  const traces = parts.map(({ key, label, colour }) => {
    const bars = timeline.bars.filter((bar) => bar.part === key);
    return {
      type: "bar", orientation: "h", name: label, marker: { color: colour },
      y: bars.map((bar) => lanes[bar.lane]),
      base: bars.map((bar) => bar.start),
      x: bars.map((bar) => bar.seconds),
      hovertext: bars.map((bar) => `${lanes[bar.lane]}: ${bar.phase}, <b>${seconds(bar.seconds)}</b>`),
      hoverinfo: "text",
    };
  });
  const layout = {
    height: 90 + Math.min(18 * lanes.length, 560),
    barmode: "overlay",
    showlegend: true,
    hovermode: "closest",
    xaxis: axis(timeline.axis, { rangemode: "tozero" }),
    yaxis: namedAxis(lanes, { range: [lanes.length - 0.5, -0.5] }),
  };
  return plot(figure, timeline, { traces: traces.filter((trace) => trace.x.length), layout }, timeline.title);
}
