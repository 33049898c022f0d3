package fleet_test

import (
	"cmp"
	"testing"
	"time"
)

// moveKey takes the key's slot to the next master. It calls halfway once the
// key has moved, while the rest of the slot has not.
func (st *store) moveKey(key string, halfway func()) {
	var i int
	for st.servers[i].Client.Exists(st.servers[i].t.Context(), key).Val() == 0 {
		i++
	}
	from, to := st.servers[i], st.servers[(i+1)%3]
	slot, target := from.do("cluster", "keyslot", key), to.do("cluster", "myid")
	migrate := func(key any) {
		from.do("migrate", "127.0.0.1", to.Port, key, 0, 10_000, "auth2", "admin", "change-me-admin")
	}
	to.do("cluster", "setslot", slot, "importing", from.do("cluster", "myid"))
	from.do("cluster", "setslot", slot, "migrating", target)
	migrate(key)
	halfway()
	for _, other := range from.do("cluster", "getkeysinslot", slot, 1000).([]any) {
		migrate(other)
	}
	to.do("cluster", "setslot", slot, "node", target)
	from.do("cluster", "setslot", slot, "node", target)
}

func TestClusterMaintenanceLogsNobodyOut(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startCluster(t, setup{}), 2, config{sessions: "cache_size off"})
	masters, alice := f.store.servers[:3], f.login("alice")
	keys := []string{"session_log", "session_expiry:{all}"}
	for _, master := range masters {
		keys = append(keys, master.keys("user_sessions:*")...)
	}
	for _, key := range keys {
		f.store.moveKey(key, func() {
			time.Sleep(1200 * time.Millisecond) // longer than a node serves without the log
			must(t, f.in(alice))
		})
		must(t, cmp.Or(f.in(alice), f.serving()))
	}

	h := f.beginHistory()
	defer h.end()()
	for _, replica := range f.store.servers[3:] {
		replica.do("cluster", "failover")
		awaitPromotion(t, replica)
		f.wantServiceSoon(func() error { return f.in(h.kept...) })
	}
	h.check()
}
