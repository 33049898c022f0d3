package session

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
)

const (
	readSize      = 100 // entries in one read
	factsPerEntry = 500

	// One node of each set of secrets says hello this often, and in its next
	// round after meeting a stranger: a node that it cannot read, or that cannot read it.
	// Strangers thus keep each other talking, and one that has been silent for
	// strangerMemory has gone.
	helloInterval  = 4_000
	strangerMemory = 3_000

	// The log is trimmed up to the last checkpoint but one. A checkpoint is due
	// when the log has outgrown the facts, but not so soon after the last that
	// a healthy node could fall behind it.
	checkpointSize     = 64 << 10
	checkpointInterval = 5_000
)

var logName = []byte("log") // what entries are sealed under

// tail is what a node knows of the log.
type tail struct {
	last       Entry // the last entry read
	checkpoint Entry // the last checkpoint, or else the first entry
	growth     int   // bytes since then, less the checkpoint's own
	facts      int   // bytes of the checkpoint
	helloAt    int64 // the last hello for this node's secrets
}

// exchange appends to the log, and reads it to its end.
func (f *feed) exchange(out notice) error {
	if !f.m.clock.synced.Load() {
		if _, err := f.m.syncClock(); err != nil {
			return err
		}
	}
	if f.rewinding.Swap(false) || f.tail.last.Data == nil {
		if err := f.reread(); err != nil {
			return err
		}
	}
	for {
		written, err := f.append(out)
		if err != nil {
			return err
		}
		if intact, err := f.read(written, nil); intact || err != nil {
			return err
		}
		// The store was flushed, evicted the log, or went back in time.
		f.m.log().Warn("the session store has lost recent data; restoring revocations and blocks from this node's memory")
		f.gaps.Add(1)
		f.gapAt.Store(f.m.Now())
		f.m.distrust()
		if _, err := f.m.syncClock(); err != nil { // it may be another server
			return err
		}
		if err := f.reread(); err != nil {
			return err
		}
	}
}

// reread reads the whole log, and restores the facts that it lacks.
func (f *feed) reread() (err error) {
	f.tail = tail{}
	defer func() {
		if err != nil {
			f.tail = tail{}
		}
	}()
	logged := make(map[factKey]int64)
	if _, err := f.read("", logged); err != nil {
		return err
	}
	missing := slices.DeleteFunc(f.m.ledger.all(), func(o fact) bool { return logged[o.factKey] >= o.at })
	// The hello gives even an empty log an entry whose loss can be noticed.
	written, err := f.append(notice{facts: missing, hello: f.m.keys().fingerprints()})
	if err != nil {
		return err
	}
	// What the log lacked, the store may have undone.
	f.m.workers.Go(func() { f.m.enforce(missing) })
	_, err = f.read(written, nil)
	return err
}

// append returns the position of the last entry written, if there was one.
func (f *feed) append(out notice) (string, error) {
	keys, now := f.m.keys(), f.m.Now()
	if f.m.shared && now > f.tail.helloAt+helloInterval {
		out.hello = keys.fingerprints()
	}
	if out.empty() {
		return "", nil
	}
	var trim string
	// A node must not trim what it cannot restate.
	if t := &f.tail; t.growth > max(checkpointSize, t.facts) && now > t.checkpoint.At+checkpointInterval && !f.split() {
		out.checkpoint, out.restated, out.facts, trim = true, true, f.m.ledger.all(), t.checkpoint.Position
	}
	var entries [][]byte
	for facts := out.facts; len(entries) == 0 || len(facts) > 0; out = (notice{restated: out.restated}) {
		n := min(len(facts), factsPerEntry)
		out.facts, facts = facts[:n], facts[n:]
		entries = append(entries, keys[0].seal(encode(&out), logName))
	}
	f.busySince.Store(f.m.clock.elapsed() + 1)
	return ask(f.m, "append", func(ctx context.Context) (string, error) { return f.m.store.Append(ctx, entries, trim, f.ttl()) })
}

// read applies all new entries and renews the lease. The log is intact if it
// still has the last entry read and the one just written. The facts that it
// meets are noted in logged, unless that is nil.
func (f *feed) read(written string, logged map[factKey]int64) (intact bool, err error) {
	for {
		last, sent := f.tail.last, f.m.clock.elapsed()
		f.busySince.Store(sent + 1)
		entries, err := ask(f.m, "poll", func(ctx context.Context) ([]Entry, error) {
			return f.m.store.Read(ctx, last.Position, readSize, f.ttl())
		})
		if err != nil {
			return false, err
		}
		drained := len(entries) < readSize
		if last.Data != nil {
			if len(entries) == 0 || !bytes.Equal(entries[0].Data, last.Data) {
				return false, nil
			}
			entries = entries[1:]
		}
		for _, e := range entries {
			f.receive(e, logged)
			if e.Position == written {
				written = ""
			}
		}
		if drained {
			if written == "" && f.m.shared {
				f.leaseEnds.Store(sent + lease.Milliseconds())
			} else if written == "" {
				f.leaseEnds.Store(forever)
			}
			return written == "", nil
		}
	}
}

func (f *feed) receive(e Entry, logged map[factKey]int64) {
	keys, t := f.m.keys(), &f.tail
	var n notice
	plain, key := keys.open(e.Data, logName)
	if key == nil || decode(plain, &n) != nil {
		// It may have revoked anything.
		n = notice{flush: logged == nil}
		f.meetStranger(e.At)
	}
	switch {
	case n.hello == keys.fingerprints():
		t.helloAt = e.At
	case n.hello != "" && logged == nil && !strings.Contains(n.hello, keys[0].fingerprint):
		// It cannot read this node. An earlier hello may be from before its reload.
		f.meetStranger(e.At)
	}
	if n.checkpoint || t.last.Data == nil {
		t.checkpoint, t.growth, t.facts = Entry{Position: e.Position, At: e.At}, 0, 0
	}
	if t.last = e; n.restated {
		t.facts += len(e.Data)
	} else {
		t.growth += len(e.Data)
	}
	if logged != nil {
		for _, o := range n.facts {
			logged[o.factKey] = max(logged[o.factKey], o.at)
		}
	}
	f.m.apply(&n)
}

// meetStranger answers an entry of that time, unless its node would have said
// hello again by now.
func (f *feed) meetStranger(at int64) {
	now, was := f.m.Now(), f.split()
	if now > at+2*helloInterval {
		return
	}
	f.strangerAt.Store(now)
	f.tail.helloAt = 0 // not hurried, or strangers would answer each other without a pause
	if f.split() && !was {
		f.m.log().Error("revocations will fail", zap.Error(ErrSecretsDiffer))
	}
}

// split reports whether a node is running that this one shares no current secret with.
func (f *feed) split() bool {
	return f.m.shared && f.m.Now() < f.strangerAt.Load()+strangerMemory
}

// ttl is how long the log outlasts the last node: as long as a session or a block can.
func (f *feed) ttl() time.Duration {
	blocks := min(f.m.ledger.lastBlockEnds()-f.m.Now(), blockMemory)
	return max(f.m.settings.Load().LongestIdle, time.Duration(max(blocks, 0))*time.Millisecond) + grace
}
