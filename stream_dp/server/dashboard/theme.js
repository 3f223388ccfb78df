// Light or dark: the system's choice, until the viewer makes their own.

const CHOICE = "stream-dp-theme";

export function setUpTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const other = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem(CHOICE) ?? (system.matches ? "dark" : "light");
    button.textContent = other() === "dark" ? "Dark" : "Light";
  };
  button.addEventListener("click", () => {
    localStorage.setItem(CHOICE, other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
