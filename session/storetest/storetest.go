// Package storetest is the contract that every session.Store must meet.
package storetest

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

// Run tests the stores that open returns, each of which must be empty.
func Run(t *testing.T, open func(*testing.T) session.Store) {
	for name, test := range map[string]func(*suite){
		"absence is a result":      (*suite).absence,
		"enrolment":                (*suite).enrolment,
		"update compares":          (*suite).update,
		"touch only extends":       (*suite).touch,
		"one remover wins":         (*suite).remove,
		"replace leaves a note":    (*suite).replace,
		"the queue is bounded":     (*suite).queue,
		"due sessions are claimed": (*suite).due,
		"scan finds each":          (*suite).scan,
		"log":                      (*suite).log,
	} {
		t.Run(name, func(t *testing.T) {
			store := open(t)
			t.Cleanup(func() { must(0, store.Close()) })
			test(&suite{T: t, store: store, now: must(store.Time(t.Context()))})
		})
	}
}

type suite struct {
	*testing.T
	store session.Store
	now   int64
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (s *suite) equal(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) || reflect.TypeOf(got) != reflect.TypeOf(want) {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func id(tenant, user, serial byte) (id session.ID) {
	id[0], id[len(session.TenantTag{})], id[len(id)-1] = tenant, user, serial
	return id
}

func data(id session.ID) []byte { return append([]byte("\x01\x00\xff"), id[:]...) }

func (s *suite) term(id session.ID, seen int64) session.Term {
	return session.Term{ID: id, Seen: s.now + seen, Expires: s.now + seen + 1000, TTL: time.Hour}
}

func (s *suite) add(id session.ID, place int64) session.Roll {
	return must(s.store.Enrol(s.Context(), session.Enrolment{Term: s.term(id, 0), Data: data(id), Place: place, MaxQueue: 3, WantPeers: true}))
}

func (s *suite) load(id session.ID) session.Record {
	return must(s.store.Load(s.Context(), []session.ID{id}))[0]
}

func (s *suite) count() int { return int(must(s.store.Count(s.Context()))) }

func (s *suite) members(set session.Set) (all []session.ID) {
	for cursor := ""; ; {
		ids, next, err := s.store.Scan(s.Context(), set, cursor, 7)
		if all, cursor = append(all, must(ids, err)...), next; next == "" {
			slices.SortFunc(all, func(a, b session.ID) int { return bytes.Compare(a[:], b[:]) })
			return slices.Compact(all)
		}
	}
}

func (s *suite) absence() {
	a, ctx := id(1, 1, 1), s.Context()
	s.equal("update", must(s.store.Update(ctx, a, []byte{1}, data(a))), false)
	s.equal("touch", must(s.store.Touch(ctx, []session.Term{s.term(a, 0)})), []session.ID{a})
	s.equal("enrol", must(s.store.Enrol(ctx, session.Enrolment{Term: s.term(a, 0), Place: 1, MaxQueue: 1})).Count, 0)
	s.equal("replace", must(s.store.Replace(ctx, a, []byte("note"), time.Minute)) == nil, true)
	s.equal("remove", must(s.store.Remove(ctx, []session.ID{a}))[0] == nil, true)
	s.equal("load", s.load(a), session.Record{ID: a})
	s.equal("data is nil", s.load(a).Data == nil, true)
	s.equal("count", s.count(), 0)
	s.equal("log", len(must(s.store.Read(ctx, "", 10, time.Hour))), 0)
}

func (s *suite) enrolment() {
	a, b := id(1, 1, 1), id(1, 1, 2)
	s.add(id(2, 1, 3), 0) // another tenant
	s.add(id(1, 2, 4), 0) // another user
	s.add(a, 0)
	for range 2 {
		s.equal("roll", s.add(b, 0), session.Roll{Count: 3, Peers: []session.Record{{ID: a, Seen: s.now}}})
	}
	s.equal("load", must(s.store.Load(s.Context(), []session.ID{b, a})),
		[]session.Record{{ID: b, Data: data(b), Seen: s.now}, {ID: a, Data: data(a), Seen: s.now}})
	s.equal("count", s.count(), 4)
}

func (s *suite) update() {
	a := id(1, 1, 1)
	s.add(a, 0)
	for range 2 {
		s.equal("update", must(s.store.Update(s.Context(), a, data(a)[:3], []byte("second"))), true)
	}
	s.equal("stale update", must(s.store.Update(s.Context(), a, data(a)[:3], []byte("third"))), false)
	s.equal("load", s.load(a), session.Record{ID: a, Data: []byte("second"), Seen: s.now})
}

func (s *suite) touch() {
	a := id(1, 1, 1)
	s.add(a, 0)
	for _, seen := range []int64{500, 500, 200} {
		s.equal("gone", len(must(s.store.Touch(s.Context(), []session.Term{s.term(a, seen)}))), 0)
		s.equal("load", s.load(a), session.Record{ID: a, Data: data(a), Seen: s.now + 500})
	}
}

func (s *suite) remove() {
	a := id(1, 1, 1)
	s.add(a, 1)
	var winners atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if bytes.Equal(must(s.store.Remove(s.Context(), []session.ID{a}))[0], data(a)) {
				winners.Add(1)
			}
		})
	}
	wg.Wait()
	s.equal("winners", winners.Load(), int64(1))
	s.equal("indexed", len(s.members(session.Set{User: new(a.User())}))+len(s.members(session.Set{Anonymous: true})), 0)
	s.absence()
}

func (s *suite) replace() {
	a := id(1, 1, 1)
	s.add(a, 1)
	replace := func(note string) string {
		return string(must(s.store.Replace(s.Context(), a, []byte(note), time.Minute)))
	}
	s.equal("first", replace("mine"), string(data(a)))
	s.equal("a rival", replace("theirs"), "")
	s.equal("a repeat", replace("mine"), "mine")
	s.equal("load", s.load(a), session.Record{ID: a, Data: []byte("mine")})
	s.equal("gone", must(s.store.Touch(s.Context(), []session.Term{s.term(a, 1)})), []session.ID{a})
	s.equal("indexed", s.count()+len(s.members(session.Set{}))+len(s.members(session.Set{Anonymous: true})), 0)
}

func (s *suite) queue() {
	a, b, c, d, e := id(1, 1, 1), id(1, 2, 1), id(1, 3, 1), id(1, 4, 1), id(1, 5, 1)
	move := func(id session.ID, place int64) {
		must(s.store.Enrol(s.Context(), session.Enrolment{Term: s.term(id, 1), Place: place, MaxQueue: 3}))
	}
	s.add(a, 10)
	s.add(b, 20)
	s.add(c, 30)
	move(a, 40)
	s.equal("overflow spares the newcomer", s.add(d, 1).Overflow, []session.ID{b})
	move(d, 0)
	s.equal("room", len(s.add(e, 50).Overflow), 0)
	s.equal("queue", s.members(session.Set{Anonymous: true}), []session.ID{a, c, e})
}

func (s *suite) due() {
	a, b := id(1, 1, 1), id(1, 1, 2)
	s.add(a, 0)
	s.add(b, 0)
	must(s.store.Touch(s.Context(), []session.Term{s.term(b, 5000)}))
	due := func(at int64, n int) []session.ID { return must(s.store.Due(s.Context(), s.now+at, s.now+at+9000, n)) }
	s.equal("early", len(due(999, 9)), 0)
	s.equal("on time", due(1000, 9), []session.ID{a})
	s.equal("claimed", len(due(1000, 9)), 0)
	s.equal("one at a time", due(10_000, 1), []session.ID{b})
	s.equal("retry", due(10_000, 9), []session.ID{a})
}

func (s *suite) scan() {
	var all, first []session.ID
	for n := range byte(60) {
		a := id(1, n/20, n)
		s.add(a, 0)
		if all = append(all, a); n < 20 {
			first = append(first, a)
		}
	}
	s.equal("all", s.members(session.Set{}), all)
	s.equal("one user's", s.members(session.Set{User: new(first[0].User())}), first)
}

func (s *suite) log() {
	write := func(trim string, entries ...[]byte) string {
		return must(s.store.Append(s.Context(), entries, trim, time.Hour))
	}
	read := func(from string, n int) (text string) {
		for _, e := range must(s.store.Read(s.Context(), from, n, time.Hour)) {
			s.equal("dated", e.At >= s.now && e.At < s.now+60_000, true)
			text += string(e.Data)
		}
		return text
	}
	b := write("", []byte("a"), []byte("b"))
	c := write("", []byte("c"))
	s.equal("from the start", read("", 2), "ab")
	s.equal("from a position", read(b, 9), "bc")
	write(c, []byte("d"))
	s.equal("trimmed", read("", 9), "cd")
}
