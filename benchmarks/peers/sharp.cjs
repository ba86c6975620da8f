// node sharp.cjs MODULES SOURCE OUT SIZE...: a folder job, with a file in flight for each core.
const fs = require("fs");
const [modules, source, out, ...words] = process.argv.slice(2);
const sharp = require(`${modules}/sharp`);
const sizes = words.map(Number).sort((a, b) => b - a);
const names = fs.readdirSync(source).sort();
sharp.cache(false);
sharp.concurrency(1);

const fit = (image, size) => image.resize(size, size, { fit: "inside" });
const save = (image, size, name) =>
  (name.endsWith(".jpg") ? image.jpeg({ quality: 85, optimiseCoding: false }) : image).toFile(`${out}/${size}-${name}`);

async function worker() {
  for (let name; (name = names.pop()); ) {
    const largest = fit(sharp(`${source}/${name}`), sizes[0]);
    if (sizes.length === 1) {
      await save(largest, sizes[0], name);
      continue;
    }
    const { data, info } = await largest.raw().toBuffer({ resolveWithObject: true });
    for (const size of sizes) await save(fit(sharp(data, { raw: info }), size), size, name);
  }
}
for (let i = 0; i <= require("os").availableParallelism(); i++) worker();
