// usage: node dawn.mjs DAWN_MODULE FILE.wgsl...     Dawn's null back end checks all that a browser does, and runs nothing.
import { readFileSync } from "node:fs";

const [module, ...files] = process.argv.slice(2);
const gpu = (await import(module)).create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const raised = ["maxStorageBuffersPerShaderStage", "maxComputeWorkgroupStorageSize", "maxComputeInvocationsPerWorkgroup",
                "maxComputeWorkgroupSizeX"];
const requiredLimits = Object.fromEntries(raised.map(name => [name, adapter.limits[name]]));
const device = await adapter.requestDevice({ requiredLimits });

let status = 0;
for (const file of files) {
  const code = readFileSync(file, "utf8");
  device.pushErrorScope("validation");
  const shader = device.createShaderModule({ code });
  const entries = /Needs (\d+) storage buffers, and (\d+) bytes[^]*?@workgroup_size\((\d+)\)\nfn (\w+)/g;
  for (const [, buffers, bytes, threads, entryPoint] of code.matchAll(entries))
    if ([buffers, bytes, threads].every((need, k) => Number(need) <= requiredLimits[raised[k]]))
      device.createComputePipeline({ layout: "auto", compute: { module: shader, entryPoint } });
  const error = await device.popErrorScope();
  if (error) {
    console.error(`${file}: ${error.message}`);
    status = 1;
  }
}
process.exit(status);
