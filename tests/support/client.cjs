// Lists the tools and calls one with the official TypeScript client: URL TOKEN TOOL ARGUMENTS [IP]
const dns = require("node:dns");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const [url, token, name, json, address] = process.argv.slice(2);
if (address) {
  const lookup = dns.lookup;
  dns.lookup = (_host, ...rest) => lookup(address, ...rest);
}

async function main() {
  const client = new Client({ name: "test", version: "1" });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  const { tools } = await client.listTools();
  const result = await client.callTool({ name, arguments: JSON.parse(json) });
  console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), result }));
  await client.close();
}

main();
