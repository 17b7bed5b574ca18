package e2e

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const roundTripsPerTurn = 50

// jupyterPrologue has the asynchronous client, which is the faster one.
const jupyterPrologue = `
import asyncio, glob, os, signal, statistics, subprocess, sys, time
from jupyter_client import AsyncKernelClient, AsyncKernelManager

async def run(client, code):
    sent, result = client.execute(code), None
    while True:
        message = await client.get_iopub_msg()
        if message["parent_header"].get("msg_id") == sent:
            result = message["content"].get("data", result)
            if message["content"].get("execution_state") == "idle":
                assert result == {"text/plain": "2"}, result
                return
`

// bareRoundTrips stops the interpreter's server meanwhile, which would else read all that the kernel publishes.
const bareRoundTrips = jupyterPrologue + `
async def main():
    client = AsyncKernelClient(connection_file=glob.glob("/dev/shm/.hutch-interpreter/*/connection.json")[0])
    client.load_connection_file()
    client.start_channels(stdin=False, hb=False, control=False)
    await client.wait_for_ready()
    server, times = int(subprocess.check_output(["pgrep", "-x", "hutch-interpret"])), []
    os.kill(server, signal.SIGSTOP)
    for _ in range(int(sys.argv[1])):
        began = time.perf_counter()
        await run(client, "1+1")
        times.append(time.perf_counter() - began)
        await client.get_shell_msg()
    os.kill(server, signal.SIGCONT)
    print(1000 * statistics.median(times))

asyncio.run(main())`

const coldKernel = jupyterPrologue + `
async def main():
    manager, began = AsyncKernelManager(), time.perf_counter()
    await manager.start_kernel()
    client = manager.client()
    client.start_channels()
    await client.wait_for_ready()
    await run(client, "import pandas; 1+1")
    print(1000 * (time.perf_counter() - began))
    await manager.shutdown_kernel(now=True)

asyncio.run(main())`

func compareCode(b *testing.B) []comparison {
	h := ownHost(b, testhost.Data(b), "--runtime", "gvisor")
	request := withInterpreter(apiv1.CreateSandboxRequest{})
	s := h.interpreter(b, request)
	inGuest := func(program string) float64 {
		took, err := strconv.ParseFloat(s.sh(b, "python3 - "+strconv.Itoa(roundTripsPerTurn)+" <<'END'\n"+program+"\nEND"), 64)
		check(b, err)
		return took
	}
	warm := comparison{measure: "`run_code(\"1+1\")`, warm", baseline: "jupyter_client in the guest", unit: "ms", atMost: 2}.inTurns(b, 10, func() float64 {
		var times []float64
		for range roundTripsPerTurn {
			began := time.Now()
			equal(b, "the sum", s.eval(b, "python", "1+1"), "2")
			times = append(times, ms(time.Since(began)))
		}
		return bench.Median(times)
	}, func() float64 { return inGuest(bareRoundTrips) })

	firstResult := func(measure string, fromPool bool) comparison {
		request.NoPool = !fromPool
		return comparison{measure: measure, baseline: "a cold kernel", unit: "ms", atMost: 0.333}.inTurns(b, 10, func() float64 {
			return ms(h.timeToFirstResult(b, request))
		}, func() float64 { return inGuest(coldKernel) })
	}
	return []comparison{warm, firstResult("Create to first result with pandas, pool miss", false), firstResult("The same, pool hit", true)}
}

// timeToFirstResult tries until it has a hit, unless the request wants none.
func (h *host) timeToFirstResult(b *testing.B, request apiv1.CreateSandboxRequest) time.Duration {
	for wait := 200 * time.Millisecond; wait < patience; wait *= 2 {
		began := time.Now()
		accepted, err := h.api.BeginCreate(bounded(b), request)
		check(b, err)
		check(b, h.api.Wait(bounded(b), accepted))
		equal(b, "the sum", sandbox{h, accepted.SandboxID}.eval(b, "python", "import pandas; 1+1"), "2")
		took := time.Since(began)
		hit := h.call(b, http.MethodGet, "/v1/operations/"+accepted.OperationID, "").get("result.from_pool") == "true"
		if check(b, h.api.Delete(bounded(b), accepted.SandboxID)); hit || request.NoPool {
			return took
		}
		time.Sleep(wait)
		awaitQuiet(b)
	}
	b.Fatal("no create found a spare")
	return 0
}
