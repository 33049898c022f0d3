package fleet_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// A config is what a test changes in a node's Caddyfile.
type config struct {
	secret   string // default: harness.Secret
	sessions string // other lines of the `sessions` block
	redis    string // lines of the `redis` block
	user     string // default: header X-User
	session  string // lines of the `session` block
	site     string // other directives
	events   bool   // log each event
}

// A fleet is the nodes in front of one app.
type fleet struct {
	t     *testing.T
	store *store
	app   string
	nodes []*harness.Caddy
	blank *harness.Browser // its clones share their connections
}

func startFleet(t *testing.T, st *store, nodes int, c config) *fleet {
	t.Helper()
	f := &fleet{t: t, store: st, app: startApp(t), blank: harness.NewBrowser(t, "")}
	for range nodes {
		f.add(st, c)
	}
	return f
}

func (f *fleet) add(st *store, c config) *harness.Caddy {
	f.t.Helper()
	node := harness.StartCaddy(f.t, f.caddyfile(st, c))
	f.nodes = append(f.nodes, node)
	return node
}

func (f *fleet) caddyfile(st *store, c config) string {
	var log string
	if c.events {
		log = "log events {\nlevel debug\ninclude events\n}"
	}
	return fmt.Sprintf(`{
		%s
		sessions {
			redis %s {
				%s
			}
			secret %s
			%s
		}
	}
	http:// {
		%s
		session {
			user %s
			%s
		}
		reverse_proxy %s
	}`, log, st.target, st.options+c.redis, cmp.Or(c.secret, harness.Secret), c.sessions, c.site, cmp.Or(c.user, "header X-User"), c.session, f.app)
}

// node spreads numbered requests over the nodes.
func (f *fleet) node(i int) *harness.Caddy { return f.nodes[i%len(f.nodes)] }

// A client is a browser, and the user that it logged in as.
type client struct {
	*harness.Browser
	user string
}

func (f *fleet) visitor() *client { return &client{Browser: f.blank.Clone()} }

type statusError int

func (e statusError) Error() string { return fmt.Sprint("status ", int(e)) }

// get returns the body of a 200, or else an error.
func (c *client) get(node *harness.Caddy, path string) (string, error) {
	resp, err := c.Try(harness.Request{URL: node.URL + path})
	if err != nil {
		return "", err
	}
	if resp.Status != http.StatusOK {
		return "", fmt.Errorf("%s as %q: %w", resp.URL, c.user, statusError(resp.Status))
	}
	return resp.Body, nil
}

// is returns an error unless the app takes the client for the user; "" is nobody.
func (c *client) is(node *harness.Caddy, user string) error {
	got, err := c.get(node, "/")
	return cmp.Or(err, equal("the user at "+node.URL, got, user))
}

// copy returns a client with the same cookies, whose responses leave these alone.
func (c *client) copy() *client { return &client{c.Clone(), c.user} }

func (f *fleet) tryLogin(node *harness.Caddy, user string) (*client, error) {
	c := &client{f.blank.Clone(), user}
	_, err := c.get(node, "/login?user="+user)
	return c, err
}

// login logs a new browser in, on the first node.
func (f *fleet) login(user string) *client {
	f.t.Helper()
	c, err := f.tryLogin(f.nodes[0], user)
	must(f.t, err)
	return c
}

// loginMany logs in the users prefix0, prefix1 and so on, over all nodes.
func (f *fleet) loginMany(prefix string, n int) []*client {
	f.t.Helper()
	clients := make([]*client, n)
	repeat(f.t, n, func(i int) (err error) {
		clients[i], err = f.tryLogin(f.node(i), fmt.Sprint(prefix, i))
		return err
	})
	return clients
}

// logout uses the app's logout, and keeps the cookies to try them again.
func (f *fleet) logout(c *client) {
	f.t.Helper()
	_, err := c.copy().get(f.nodes[0], "/logout")
	must(f.t, err)
	eventually(f.t, func() error { return f.out(c) })
}

// in returns an error unless every node has each client logged in.
func (f *fleet) in(clients ...*client) error {
	return f.everywhere(clients, func(c *client, node *harness.Caddy) error { return c.is(node, c.user) })
}

// out returns an error unless every node serves each client as nobody.
func (f *fleet) out(clients ...*client) error {
	return f.everywhere(clients, func(c *client, node *harness.Caddy) error { return c.copy().is(node, "") })
}

func (f *fleet) everywhere(clients []*client, check func(*client, *harness.Caddy) error) error {
	for _, node := range f.nodes {
		for _, c := range clients {
			if err := check(c, node); err != nil {
				return err
			}
		}
	}
	return nil
}

// serving returns an error unless a login on each node is known to all.
func (f *fleet) serving() error {
	for _, node := range f.nodes {
		c, err := f.tryLogin(node, "probe")
		if err = cmp.Or(err, f.in(c)); err != nil {
			return err
		}
	}
	return nil
}

// health waits until every node reports the status.
func (f *fleet) health(status string) {
	f.t.Helper()
	for _, node := range f.nodes {
		eventually(f.t, func() error {
			h := node.Admin.Health()
			return equal(fmt.Sprint("health, with the findings ", h.Findings), h.Status, status)
		})
	}
}

func tryRevoke(node *harness.Caddy, user string) error {
	return node.Admin.Call(http.MethodDelete, "/sessions?user="+user, nil)
}

// wantRevokeRefused checks that a revoke reports that it failed.
func wantRevokeRefused(t *testing.T, node *harness.Caddy, user string) {
	t.Helper()
	err := tryRevoke(node, user)
	if refusal, ok := errors.AsType[*harness.APIError](err); !ok || refusal.Status != http.StatusServiceUnavailable {
		t.Fatalf("revoking %s gave %v, want 503", user, err)
	}
}

// A stream is an open response. The channel is closed when it ends.
type stream chan struct{}

func (f *fleet) openStream(c *client, node *harness.Caddy) stream {
	f.t.Helper()
	req, err := http.NewRequestWithContext(f.t.Context(), http.MethodGet, node.URL+"/stream", nil)
	must(f.t, err)
	req.Header.Set("Cookie", c.CookieHeader("/"))
	resp, err := c.Transport.RoundTrip(req)
	must(f.t, err)
	must(f.t, equal("the stream's status", resp.StatusCode, http.StatusOK))
	s := make(stream)
	go func() {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		close(s)
	}()
	return s
}

func (s stream) endsWithin(d time.Duration) bool {
	select {
	case <-s:
		return true
	case <-time.After(d):
		return false
	}
}

type event struct {
	Name string
	Data struct{ ID, User, Reason string }
}

// events returns the sessions' events that all nodes have logged.
func (f *fleet) events() []event {
	var events []event
	for _, node := range f.nodes {
		for line := range strings.Lines(node.Log()) {
			var e event
			// The last line may be half written.
			if strings.Contains(line, `"logger":"events"`) && json.Unmarshal([]byte(line), &e) == nil && e.Data.ID != "" {
				events = append(events, e)
			}
		}
	}
	return events
}
