// Shows one of a slide's fields at the size of the window.

const section = document.getElementById("fields");
const dialog = section.querySelector("dialog");
const figures = [...section.querySelectorAll(".fields figure")];
const [outlines, outlinesInDialog] = section.querySelectorAll("input");
let shown = 0;

function show(index) {
  shown = (index + figures.length) % figures.length;
  const parts = [...figures[shown].querySelectorAll(".picture, figcaption")];
  dialog.querySelector("figure").replaceChildren(...parts.map((part) => part.cloneNode(true)));
  for (const part of dialog.querySelectorAll("[id]")) part.removeAttribute("id");
}

figures.forEach((figure, index) => {
  figure.querySelector("button").onclick = () => {
    show(index);
    outlinesInDialog.checked = outlines.checked;
    dialog.showModal();
  };
});
for (const button of dialog.querySelectorAll("[data-step]")) {
  button.onclick = () => show(shown + Number(button.dataset.step));
}
outlinesInDialog.onchange = () => (outlines.checked = outlinesInDialog.checked);
dialog.onkeydown = ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) show(shown + step);
};
dialog.onclick = ({ target }) => {
  if (target === dialog) dialog.close();
};
