// The API reference page, generated from the OpenAPI document.
import { h } from "./dom.js";
import { renderHeading, renderTable, renderInlineCode } from "./components.js";
import { sendRequest } from "./api.js";

export async function renderApiReferencePage() {
  const { info, paths } = await (await sendRequest("openapi.json")).json();
  const renderOperation = (path, [method, { summary, description, parameters, requestBody }]) => {
    const example = requestBody?.content["application/json"].schema.examples?.[0];
    const renderRow = (parameter) => [
      h("code", parameter.name),
      parameter.required ? "required" : String(parameter.schema.default ?? ""),
      parameter.description,
    ];
    return h(
      "section.card",
      h("h2", h("span.pill.growing", method.toUpperCase()), " ", h("code", path)),
      h("p", renderInlineCode(description ?? summary)),
      parameters &&
        renderTable(
          `Parameters of ${path}`,
          ["Parameter.short", "Default.short", "Meaning.prose"],
          parameters.map(renderRow),
        ),
      example && h("pre", JSON.stringify(example)),
    );
  };
  return [
    renderHeading(
      "JSON API",
      renderInlineCode(info.description),
      h("a.button", { href: "openapi.json" }, "OpenAPI document"),
    ),
    Object.entries(paths).map(([path, methods]) =>
      Object.entries(methods).map((method) => renderOperation(path, method)),
    ),
  ];
}
