// The legend: for each layer in sight, what it shows and what its colours mean.

import { CHOSEN, CORE_COLOURS, LEFT_OUT } from "./cores.js";
import { element, fill, swatch } from "./dom.js";
import { heldOutlines, isNearEnough } from "./outlines.js";
import { LINES } from "./scene.js";
import { column, current, heatMap, hotSpots, known, picture, state } from "./state.js";

/** Each gives its entry, or nothing if its layer is not shown. */
const ENTRIES = {
  outlines: () => {
    if (!column()) return null;
    if (!isNearEnough()) return { title: "Outlines", note: "Zoom in to see them." };
    const { keys = [], note = "" } = heldOutlines() ?? {};
    return { title: column().title, keys, note: `${column().meaning} ${note}` };
  },
  heat: () => {
    const { query, value } = current().answers.heat ?? {};
    if (!heatMap() || query?.layer !== heatMap().name) return null;
    return { title: heatMap().title, ramp: value, note: heatMap().meaning };
  },
  hotspot: () => {
    const [spot] = hotSpots();
    return spot && { keys: [["Hot spot", LINES.hotspot]], note: spot.meaning };
  },
  tumour: ({ tumour }) => tumour && { keys: [["Tumour", LINES.tumour]], note: tumour.meaning },
  zones: ({ tumour }) =>
    tumour && { title: "Zones", keys: tumour.zones, note: tumour.zones_meaning },
  aggregates: ({ tumour }) => {
    const count = known(current(), "shapes")?.aggregates.length ?? 0;
    return tumour && { keys: [[`Lymphoid aggregates: ${count || "none"}`, LINES.aggregates]] };
  },
  mask: ({ artefacts }) => ({
    title: "Tissue and artefacts",
    keys: artefacts,
    note: "Nuclei are counted only in the tissue.",
  }),
  regions: ({ cores }) => {
    const { ok, doubt, missing } = CORE_COLOURS;
    const keys = [["Sound", ok], ["To check", doubt], ["Missing", missing], ["Chosen", CHOSEN]];
    if (cores.length) return { title: "Cores", keys: [...keys, ["Rejected", LEFT_OUT]] };
    return known(current(), "shapes")?.regions.length && { keys: [["Regions", LINES.regions]] };
  },
};

function marks() {
  const { exclusions = [], examples = [], tumour = [] } = known(current(), "marks") ?? {};
  const keys = [...new Map(examples.map((one) => [one.name, one.colour]))].sort();
  if (exclusions.length) keys.push(["Excluded", LEFT_OUT]);
  if (tumour.length && state.tool === "tumour") keys.push(["Tumour as drawn", LINES.drawn]);
  return keys.length && { title: "Your marks", keys };
}

export function showLegend() {
  const shown = Object.entries(picture() ? ENTRIES : {}).filter(([name]) => state.layers[name]);
  const entries = [...shown.map(([, entry]) => entry(picture())), marks()].filter(Boolean);
  fill("legend", entries, built);
  // The panel may be scrolled away, so the colours are repeated on the picture.
  const coloured = entries.filter((one) => one.title && (one.keys?.length || one.ramp));
  fill("key", coloured.map((one) => ({ ...one, note: "" })), built);
}

function built({ title, keys = [], ramp, note }) {
  const items = keys.map(([name, colour]) => element("li", {}, swatch(colour), name));
  if (ramp) {
    const bar = swatch(`linear-gradient(to right, ${ramp.colours})`);
    items.push(element("li", { className: "ramp" }, "0", bar, ramp.top));
  }
  const parts = [
    title && element("h3", {}, title),
    element("ul", {}, ...items),
    note && element("p", { className: "hint" }, note),
  ];
  return element("div", {}, ...parts.filter(Boolean));
}
