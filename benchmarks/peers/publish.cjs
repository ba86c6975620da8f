// node publish.cjs MODULES SOURCE OUT shop|gallery [FORMAT:QUALITY...]: the two jobs of benchmarks/publishing.py.
const fs = require("fs");
const [modules, source, out, job, ...formats] = process.argv.slice(2);
const sharp = require(`${modules}/sharp`);
const names = fs.readdirSync(source).sort();
sharp.cache(false);
sharp.concurrency(1);

// Every encode starts from the same raw pixels, so a file is decoded once.
async function held(image) {
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true });
  return () => sharp(data, { raw: { width: info.width, height: info.height, channels: info.channels } });
}

// Our unsharp mask, less its outer taps. sharp's own sharpen() works in Lab, and takes longer.
const taps = [0.166, 0.668, 0.166];
const kernel = taps.flatMap((y, i) => taps.map((x, j) => (i === 1 && j === 1 ? 1.5 : 0) - 0.5 * x * y));

async function shop(name) {
  const background = "white";
  const pixels = await held(
    sharp(`${source}/${name}`)
      .trim({ threshold: 13 })
      .resize(1440, 1440, { fit: "contain", background })
      .extend({ top: 80, bottom: 80, left: 80, right: 80, background })
      .convolve({ width: 3, height: 3, kernel }),
  );
  let best;
  for (let fits = 0, tooLarge = 86, quality = 85; tooLarge - fits > 1; quality = (fits + tooLarge) >> 1) {
    const file = await pixels().jpeg({ quality, optimiseCoding: false }).toBuffer();
    if (file.length <= 200000) [best, fits] = [file, quality];
    else tooLarge = quality;
  }
  await fs.promises.writeFile(`${out}/${name}`, best);
}

async function gallery(name) {
  const large = await held(sharp(`${source}/${name}`).resize(960));
  for (const [width, pixels] of [[960, large], [480, await held(large().resize(480))]])
    for (const [format, quality] of formats.map((word) => word.split(":")))
      await pixels()
        .toFormat(format, { quality: Number(quality), optimiseCoding: false })
        .toFile(`${out}/${name.replace(/\.\w+$/, "")}-${width}.${format}`);
}

async function worker() {
  for (let name; (name = names.pop()); ) await { shop, gallery }[job](name);
}
for (let i = 0; i <= require("os").availableParallelism(); i++) worker();
