package fleet_test

import (
	"strings"
	"testing"
	"time"
)

func TestLoadCacheSparesRedis(t *testing.T) {
	const users, touchDelay = 50, 1500 * time.Millisecond // a tenth of the idle timeout, less its jitter
	requests := size(5_000, 50_000)
	f := startFleet(t, startSingle(t, setup{}), 2, config{session: "idle_timeout 20s"})
	master, clients := f.store.servers[0], f.loginMany("user", users)
	must(t, f.in(clients...))

	before, start := master.Calls(), time.Now()
	repeat(t, requests, func(i int) error { return clients[i%users].is(f.node(i/users), clients[i%users].user) })
	time.Sleep(2 * touchDelay) // for the last uses to be stored
	after, took := master.Calls(), time.Since(start)
	reads, writes, touches := after["get"]-before["get"], after["set"]-before["set"], after["zadd"]-before["zadd"]
	t.Logf("%d requests of %d users: %d reads, %d writes and %d ZADDs in %v", requests, users, reads, writes, touches, took.Round(time.Second))
	must(t, equal("records read", reads, 0))
	must(t, equal("records written", writes, 0))
	// Each touch has a ZADD, and so has each batch of them.
	if most := 2 * users * len(f.nodes) * int(took/touchDelay+1); touches < users || touches > most {
		t.Errorf("want %d to %d ZADDs", users, most)
	}
}

func TestLoadMissesSharePipelines(t *testing.T) {
	const requests = 1000
	far, link := startSingle(t, setup{}).behindLink(t)
	f := startFleet(t, far, 1, config{sessions: "cache_size off", redis: "pool_size 3"})
	master, clients := far.servers[0], f.loginMany("user", 100)
	link.slow.Store(true)

	gets, packets := master.Calls()["get"], master.stat("stats", "total_reads_processed")
	repeat(t, requests, func(i int) error { return f.in(clients[i%len(clients)]) })
	gets, packets = master.Calls()["get"]-gets, master.stat("stats", "total_reads_processed")-packets
	if t.Logf("%d requests with no cache: %d reads in %d round trips", requests, gets, packets); gets != requests || packets > requests*3/4 {
		t.Error("want one read for each request, and fewer round trips")
	}
	must(t, equal("connections", strings.Count(master.Client.ClientList(t.Context()).Val(), "user=caddy"), 3))
}
