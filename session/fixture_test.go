package session_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/boltstore"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

const (
	oldSecret = "the-old-secret-of-the-fleet"
	newSecret = "the-new-secret-of-the-fleet"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fleet is managers that share a store, on a fake clock.
type fleet struct {
	*testing.T
	store atomic.Pointer[boltstore.Store]
	dir   string

	mu     sync.Mutex
	events []session.Event
}

func inFleet(t *testing.T, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, dir: t.TempDir()}
		f.open("sessions.db")
		test(f)
	})
}

// open makes another file the fleet's store.
func (f *fleet) open(name string) {
	store := must(boltstore.Open(filepath.Join(f.dir, name)))
	f.Cleanup(func() { _ = store.Close() })
	f.store.Store(store)
}

func (f *fleet) Event(e session.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, e)
}
func (*fleet) Lookup(session.Outcome)                 {}
func (*fleet) StoreCall(string, time.Duration, error) {}

func (f *fleet) count(name, reason string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(f.events), func(e session.Event) bool { return e.Cause != session.Cause{Name: name, Reason: reason} }))
}

func (f *fleet) expect(what string, got, want any) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// A link is one node's way to the fleet's store.
type link struct {
	session.Store
	down           atomic.Bool
	loads, updates atomic.Int64
}

func (*link) Kind() string { return "shared" }
func (*link) Close() error { return nil }

func (l *link) Load(ctx context.Context, ids []session.ID) ([]session.Record, error) {
	l.loads.Add(1)
	return l.Store.Load(ctx, ids)
}

func (l *link) Update(ctx context.Context, id session.ID, revision, data []byte) (bool, error) {
	l.updates.Add(1)
	return l.Store.Update(ctx, id, revision, data)
}

func (l *link) Read(ctx context.Context, from string, n int, ttl time.Duration) ([]session.Entry, error) {
	if l.down.Load() {
		return nil, errors.New("cut off")
	}
	return l.Store.Read(ctx, from, n, ttl)
}

type node struct {
	*session.Manager
	link   *link
	policy session.Policy
	stop   func()
}

func settings(secrets ...string) session.Settings {
	return session.Settings{Keys: must(session.NewKeys(secrets...)), CacheSize: 1 << 20, LongestIdle: time.Hour, Logger: zap.NewNop()}
}

// start adds a node. Nodes of one name share a ledger file.
func (f *fleet) start(name string, secrets ...string) *node {
	n := &node{link: &link{Store: f.store.Load()}, policy: session.Policy{Idle: time.Hour, Lifetime: 3 * time.Hour, Sourced: true}}
	if secrets == nil {
		secrets = []string{oldSecret}
	}
	options := session.Options{Timeout: 2 * time.Second, Observer: f, LedgerFile: filepath.Join(f.dir, name)}
	n.Manager = session.NewManager(n.link, options, settings(secrets...))
	n.stop = sync.OnceFunc(func() { _ = n.Close() })
	f.Cleanup(n.stop)
	synctest.Wait()
	return n
}

// A browser holds what a session's replies give it.
type browser struct {
	agent  string
	tenant string
	claim  *session.Claim
	cut    atomic.Bool
	waits  atomic.Bool // for the app to respond
}

func (b *browser) Client() (string, string) { return "192.0.2.1", b.agent }
func (b *browser) Responding() bool         { return !b.waits.Load() }
func (b *browser) Cut(bool)                 { b.cut.Store(true) }

func (b *browser) enter(n *node) (*session.Visit, error) {
	v := &session.Visit{Request: b, Policy: &n.policy, Tenant: "example.com" + b.tenant}
	n.Enter(v)
	if b.claim == nil {
		return v, nil
	}
	return v, v.Open(b.claim)
}

// leave ends a visit, and takes its reply.
func (b *browser) leave(v *session.Visit) {
	v.Leave()
	if v.Session() == nil {
		return
	}
	claim := session.Claim{Version: v.Session().Version}
	if b.claim != nil {
		claim.Token, claim.Extra = b.claim.Token, slices.Clone(b.claim.Extra)
	}
	if v.Reply.Token != nil {
		claim.Token = *v.Reply.Token
	}
	if v.Reply.Extra != nil {
		claim.Extra = append(claim.Extra, *v.Reply.Extra)
	}
	b.claim = &claim
}

// request makes a request whose response is the change, and returns the cookies that the app got.
func (b *browser) request(n *node, c session.Change) (string, error) {
	v, err := b.enter(n)
	defer b.leave(v)
	if err != nil {
		return "", err
	}
	return v.Jar().Header(&jar.Request{Origin: origin, Now: n.Now()}), v.Commit(c)
}

func (b *browser) sees(n *node) string { return must(b.request(n, session.Change{})) }

var origin = jar.Origin{Host: "example.com", Path: "/", Secure: true}

func set(lines ...string) (c session.Change) {
	for _, line := range lines {
		cookie := must(jar.Parse(line, origin, time.Now().UnixMilli(), 0))
		cookie.Mode = jar.Hide
		c.Cookies = append(c.Cookies, cookie)
	}
	return c
}

func loginAs(user string) session.Change {
	c := set("sid=" + user)
	c.Verdict, c.User = session.Answered, user
	return c
}

func (n *node) login(user string) *browser { return n.loginWith(new(browser), user) }

func (n *node) loginWith(b *browser, user string) *browser {
	must(b.request(n, loginAs(user)))
	return b
}

func (n *node) list(q session.Query) []session.Info {
	q.Limit = 10_000
	return must(n.List(context.Background(), q)).Sessions
}
