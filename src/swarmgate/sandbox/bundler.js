// Joins the entry point in the first argument with its imports, and prints the script. bundler.py runs this file.
// It imports nothing, since the project's import map would apply to it.
function fail(problems) {
  for (const { text, location } of problems) {
    console.error(location ? `${text}\n    at ${location.file}:${location.line}:${location.column}` : text);
  }
  Deno.exit(1);
}

const options = { format: "iife", platform: "browser", minify: true, keepNames: true, write: false };
const result = await Deno.bundle({ entrypoints: Deno.args, ...options }).catch((error) => fail([{ text: error.message }]));
if (!result.success) fail(result.errors);
await ReadableStream.from([result.outputFiles[0].contents]).pipeTo(Deno.stdout.writable);
