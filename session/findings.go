package session

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"
)

// The thresholds of findings. docs/monitoring.md repeats them.
const (
	nearLimit = 0.9 // of maxmemory, and of maxclients
	busyCPU   = 75  // percent

	fragmentedRatio = 1.5
	fragmentedBytes = 32 << 20 // an empty server's ratio is high and means nothing

	// One stall is advice: any host has one now and then.
	stall      = 100 * time.Millisecond
	manyStalls = 3

	laggingTime  = 5 * time.Second
	laggingBytes = 16 << 20

	lowDisk = 100 << 20

	// A wrong password is a miss too, so a few prove nothing.
	someMisses = 5
	manyMisses = 50

	// These are how long an incident stays a finding, in milliseconds.
	unreadableMemory = 60_000
	gapMemory        = 300_000
	gapAlarm         = 10_000 // the part of gapMemory for which it is a warning
)

type findings []Finding

func (f *findings) add(code, severity, format string, args ...any) {
	*f = append(*f, Finding{code, severity, fmt.Sprintf(format, args...)})
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

const (
	fixReadOnly = "Point `redis` at the primary endpoint, or use `redis sentinel`, which follows a failover."
	fixSaving   = "Free space on its disk and check the permissions of its `dir`; Redis's log has the cause."
)

// remedy says what to do about an error, by the word that Redis starts it with.
func remedy(err string) string {
	for _, known := range [][2]string{
		{"READONLY", fixReadOnly},
		{"MISCONF", fixSaving},
		{"NOREPLICAS", "Bring its replicas back, or lower `min-replicas-to-write`."},
		{"NOAUTH", "Give `redis` a `password`."},
		{"WRONGPASS", "Correct the `username` and `password` of `redis`."},
		{"NOPERM", "Allow that command and key in the user's ACL."},
		{"MOVED", "This server is part of a cluster: use `redis cluster`."},
		{"CLUSTERDOWN", "Bring the failed master back, or promote its replica."},
		{"LOADING", "Wait until Redis has loaded its data."},
		{"BUSY", "Another client's script is holding Redis: end it with SCRIPT KILL."},
	} {
		if strings.Contains(err, known[0]+" ") {
			return known[1]
		}
	}
	return "Check that the store is running and that this node can reach it; Caddy needs no restart."
}

func (f *findings) outage(err error) {
	f.add("store_down", Critical, "Requests that need a session get 503 (%v). %s", err, remedy(err.Error()))
}

// server judges a server that takes this node's commands. Earlier is the same
// one a little while ago.
func (f *findings) server(s, earlier Server, down bool) {
	at := "Redis at " + s.Address
	full := strings.HasPrefix(s.Error, "OOM ")
	switch {
	case s.Role == Replica || strings.HasPrefix(s.Error, "READONLY "):
		f.add("read_only", Critical, "%s is a read-only replica. %s", at, fixReadOnly)
		return
	case full:
		f.add("memory_full", Critical, "%s is full, so nobody can log in. Raise `maxmemory`, or set `maxmemory-policy volatile-lru`; "+
			"`caddy sessions revoke --anonymous` makes room now.", at)
	case s.Error != "" && !down:
		f.add("server_down", Critical, "%s fails, and so do the sessions that it holds (%s). %s", at, s.Error, remedy(s.Error))
	case s.Error == "" && !s.Described:
		f.add("info_unavailable", Advice, "%s does not tell its memory limit, so health sees little and the cap on anonymous sessions "+
			"may not fit. Allow INFO, or watch Redis elsewhere and set `max_anonymous`.", at)
	}
	if !s.Described {
		return
	}
	f.memory(at, s, full)
	if evicted := s.EvictedKeys - earlier.EvictedKeys; evicted > 0 {
		f.add("evictions", Warning, "%s has just evicted %d keys, which logs users out. Raise `maxmemory`, shorten `idle_timeout` "+
			"or lower `max_anonymous`; if other applications share the server, give sessions their own.", at, evicted)
	}
	f.load(at, s)
	f.durability(at, s)
}

func (f *findings) memory(at string, s Server, full bool) {
	switch {
	case s.MaxMemory == 0:
		f.add("no_maxmemory", Advice, "%s has no memory limit, so it can grow until the system kills it. Set `maxmemory` to about "+
			"half of the machine's memory, and `maxmemory-policy volatile-lru`.", at)
	case s.NearlyFull() && !full:
		f.add("memory_high", Warning, "%s uses %s of its limit of %s. Raise `maxmemory`, or shorten `idle_timeout`.",
			at, size(s.UsedMemory), size(s.MaxMemory))
	}
	if harm := policyHarm(s.MaxMemoryPolicy); s.MaxMemory > 0 && harm != "" {
		f.add("eviction_policy", Advice, "%s has the policy %s: when it is full, %s. Set `maxmemory-policy volatile-lru`.",
			at, s.MaxMemoryPolicy, harm)
	}
	if s.UsedMemoryRSS-s.UsedMemory > fragmentedBytes && float64(s.UsedMemoryRSS) > fragmentedRatio*float64(s.UsedMemory) {
		f.add("fragmentation", Advice, "%s takes %s from the system to hold %s. Set `activedefrag yes`, or run MEMORY PURGE.",
			at, size(s.UsedMemoryRSS), size(s.UsedMemory))
	}
}

// NearlyFull reports whether the server is close to its memory limit, or over it.
func (s *Server) NearlyFull() bool {
	return s.MaxMemory > 0 && float64(s.UsedMemory) >= nearLimit*float64(s.MaxMemory)
}

func policyHarm(policy string) string {
	switch {
	case policy == "noeviction":
		return "nobody can log in"
	case strings.HasSuffix(policy, "-random"):
		return "active users are logged out as readily as idle ones"
	case strings.HasSuffix(policy, "-lfu"):
		return "those who have just logged in are the first to be logged out"
	case strings.HasPrefix(policy, "allkeys-"):
		return "it also drops keys that were meant to stay, which sessions do not need, since all their keys expire"
	}
	return ""
}

func (f *findings) load(at string, s Server) {
	if s.CPUPercent >= busyCPU {
		f.add("cpu_high", Warning, "%s uses %.0f%% of the one core that it can use. Raise `cache_size`, move other applications "+
			"off the server, or spread sessions with `redis cluster`.", at, s.CPUPercent)
	}
	var total time.Duration
	severity, stalls := Advice, 0
	for _, took := range s.Slow {
		if total += took; took >= stall {
			stalls++
		}
	}
	if stalls >= manyStalls {
		severity = Warning
	}
	if total >= stall {
		f.add("slow_commands", severity, "%s was held for %v by slow commands in the last minute. SLOWLOG GET names them and their "+
			"clients; move that work to another server.", at, total.Round(time.Millisecond))
	}
	if s.MaxClients > 0 && float64(s.ConnectedClients) >= nearLimit*float64(s.MaxClients) {
		f.add("clients_high", Warning, "%s has %d of its %d connections in use. Raise `maxclients`, or lower `pool_size`.",
			at, s.ConnectedClients, s.MaxClients)
	}
}

func (f *findings) durability(at string, s Server) {
	switch {
	case s.SaveFailed:
		f.add("persistence_failing", Critical, "%s cannot save its data. %s", at, fixSaving)
	case s.Persistence == "none":
		f.add("persistence_off", Advice, "%s saves nothing, so its restart logs everyone out. Set `appendonly yes`.", at)
	}
	if len(s.Replicas) == 0 {
		f.add("no_replica", Advice, "%s has no replica in sync, so all its sessions get 503 while it is down. Add one, with "+
			"Sentinel or Cluster to promote it.", at)
	}
	for _, r := range s.Replicas {
		if r.Silent >= laggingTime || r.Behind >= laggingBytes {
			f.add("replica_lag", Warning, "%s last heard from its replica %s %v ago, %s behind, so a failover would lose recent "+
				"logins. Check the replica's load and network.", at, r.Address, r.Silent, size(r.Behind))
		}
	}
}

func (f *findings) file(file *File) {
	if file.Error != "" {
		f.add("file_failing", Critical, "The embedded store cannot keep sessions in %s (%s). Free space on its disk or repair it; "+
			"if the file was removed, restart Caddy.", file.Path, file.Error)
	}
	if file.DiskFree >= 0 && file.DiskFree < lowDisk {
		f.add("disk_low", Warning, "The disk of %s has %s left, and logins fail when it is full. Free space, or move the file "+
			"with `embedded`.", file.Path, size(file.DiskFree))
	}
}

const wrongSecret = "The store has sessions that were sealed with a secret that this node lacks, so their users are logged out. " +
	"If that was not meant, add the earlier secret: `secret <current> <older>`."

// meetUnreadable notes a record that no secret opens, and logs the first of a run.
func (m *Manager) meetUnreadable() {
	now := m.Now()
	if last := m.monitor.unreadableAt.Swap(now); now-last > m.settings.Load().LongestIdle.Milliseconds()+unreadableMemory && !m.feed.split() {
		m.log().Warn("wrong secret", zap.String("cause", wrongSecret))
	}
}

// judgeNode adds what this node has met with, which no server can tell.
func (m *Manager) judgeNode(f *findings) {
	now := m.Now()
	if m.feed.split() {
		f.add("secrets_differ", Critical, "Revocations fail, because %v.", ErrSecretsDiffer)
	} else if now < m.monitor.unreadableAt.Load()+unreadableMemory {
		f.add("wrong_secret", Warning, wrongSecret)
	}
	if at := m.feed.gapAt.Load(); now < at+gapMemory {
		severity := Advice
		if now < at+gapAlarm {
			severity = Warning
		}
		f.add("data_lost", severity, "The store lost recent data %s, so some users may have been logged out; revocations and blocks "+
			"were restored. Look for a restart, failover, flush or eviction in its log.", Relative(utc(at), utc(now)))
	}

	misses := make(map[string]int64)
	for label, t := range m.tallies.Range {
		if t := t.(*Tally); !t.matched.Load() && t.misses.Load() >= someMisses {
			misses[label.(string)] = t.misses.Load()
		}
	}
	for _, label := range slices.Sorted(maps.Keys(misses)) {
		severity := Advice
		if misses[label] >= manyMisses {
			severity = Warning
		}
		f.add("user_never_matches", severity, "%s has named nobody in %d possible logins, so its users cannot be listed or revoked "+
			"by name. Log in once; if this stays, correct the `user` line.", label, misses[label])
	}
}
