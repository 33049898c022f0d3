package caddysessions_test

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddysessions/caddy-sessions"
	"github.com/caddysessions/caddy-sessions/session"
)

// A scenario is one site of a config, and what its visitors do. In its texts,
// HOST is the site's name, and APP its app's address.
type scenario struct {
	name string
	// session has the lines of the session block.
	session string
	// routes is the site's block, where SESSION stands for the directive.
	// Default: SESSION, then a proxy to the app.
	routes string
	// address defaults to HOST and its subdomains, on the port PLAIN. PLAIN
	// trusts loopback as a proxy; EXPOSED and SECURE do not.
	address string
	// outside has blocks that go beside the site's.
	outside string
	run     func(*site)
}

// sources has the line for each way in which the app names its user.
var sources = map[string]string{
	"none":   "",
	"cookie": `user cookie auth regexp ^([^.]+)\.`,
	"header": "user header X-User",
	"page":   "user page /me json user.name",
}

// with repeats the scenario for some sources.
func (sc scenario) with(names ...string) (all []scenario) {
	for _, source := range names {
		one := sc
		one.name, one.session = sc.name+"/"+source, sources[source]+"\n"+sc.session
		all = append(all, one)
	}
	return all
}

func (sc scenario) withEachSource() []scenario { return sc.with("cookie", "header", "page") }
func (sc scenario) withOrWithoutSource() []scenario {
	return sc.with("none", "cookie", "header", "page")
}

// play runs the scenarios on each store.
func play(t *testing.T, scenarios ...[]scenario) {
	t.Run("embedded", func(t *testing.T) { new(server).play(t, slices.Concat(scenarios...)...) })
	t.Run("redis", func(t *testing.T) { (&server{redis: miniredis.RunT(t).Addr()}).play(t, slices.Concat(scenarios...)...) })
}

// A server is Caddy, running in this process.
type server struct {
	redis  string // its address and any options; empty for the embedded store
	global string // more global options

	config                            []byte
	dir                               string
	adminAddr, plain, exposed, secure string
	roots                             *x509.CertPool
}

// play loads one config that has every scenario's site, and runs them side by
// side. They mostly wait, so t.Parallel's limit of one for each CPU is too low.
func (srv *server) play(t *testing.T, scenarios ...scenario) {
	sites := make([]*site, len(scenarios))
	for i, sc := range scenarios {
		sites[i] = &site{server: srv, app: newApp(t), host: fmt.Sprintf("site%d.example.com", i), named: strings.Contains(sc.session, "user ")}
	}
	config := srv.prepare(t)
	for i, sc := range scenarios {
		config += sites[i].block(sc)
	}
	srv.config = toJSON(t, config)
	load(t, srv.config)
	var wg sync.WaitGroup
	for i, sc := range scenarios {
		wg.Go(func() {
			t.Run(sc.name, func(t *testing.T) {
				sites[i].T = t
				sc.run(sites[i])
			})
		})
	}
	wg.Wait()
}

// load runs a config until the test ends.
func load(t testing.TB, config []byte) {
	if err := caddy.Load(config, true); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := caddy.Stop(); err != nil {
			t.Error(err)
		}
	})
}

// prepare returns the global options.
func (srv *server) prepare(t testing.TB) string {
	srv.dir = t.TempDir()
	t.Setenv("XDG_DATA_HOME", srv.dir)
	logs.reset()
	for _, addr := range []*string{&srv.adminAddr, &srv.plain, &srv.exposed, &srv.secure} {
		*addr = freeAddress()
	}
	var store string
	if srv.redis != "" {
		store = fmt.Sprintf("sessions {\nredis redis://%s\nsecret %s\n}", srv.redis, strings.Repeat("s3cr3t-", 6))
	}
	return fmt.Sprintf(`{
		admin %s
		persist_config off
		default_bind 127.0.0.1
		auto_https off
		ocsp_stapling off
		grace_period 1ms
		storage file_system %q
		storage_clean_interval off
		log {
			output memory
			format json
		}
		servers %s {
			trusted_proxies static 127.0.0.1/32
		}
		%s
		%s
	}
	`, srv.adminAddr, srv.dir, srv.plain, store, srv.global)
}

// certificate writes net/http's test certificate, and returns the line that loads it.
func (srv *server) certificate() string {
	file := filepath.Join(srv.dir, "site.pem")
	if srv.roots == nil {
		donor := httptest.NewTLSServer(nil)
		defer donor.Close()
		srv.roots = x509.NewCertPool()
		srv.roots.AddCert(donor.Certificate())
		key := must(x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey))
		must(0, os.WriteFile(file, slices.Concat(
			pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	}
	return fmt.Sprintf("tls %q %[1]q\n", file)
}

func toJSON(t testing.TB, text string) []byte {
	t.Helper()
	config, err := adaptCaddyfile(text)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// A site is a running scenario.
type site struct {
	*testing.T
	*server
	app   *app
	host  string
	named bool // it has a user source
}

const overTLS = "https://HOST:SECURE"

func (s *site) block(sc scenario) string {
	routes := cmp.Or(sc.routes, "SESSION\nreverse_proxy APP")
	if sc.address == overTLS {
		routes = s.certificate() + routes
	}
	text := cmp.Or(sc.address, "http://HOST:PLAIN, http://*.HOST:PLAIN") + " {\n" + routes + "\n}\n" + sc.outside + "\n"
	return strings.NewReplacer(
		"HOST", s.host, "APP", s.app.Listener.Addr().String(),
		":PLAIN", portOf(s.plain), ":EXPOSED", portOf(s.exposed), ":SECURE", portOf(s.secure),
	).Replace(strings.ReplaceAll(text, "SESSION", "session {\n"+sc.session+"\n}"))
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":"):] }

// admin calls the admin API, and decodes its answer.
func (s *site) admin(method, path string, answer any) {
	s.Helper()
	r := must(http.NewRequest(method, "http://"+s.adminAddr+path, nil))
	r.Close = true
	res, err := http.DefaultClient.Do(r)
	if err != nil {
		s.Fatal(err)
	}
	defer res.Body.Close()
	body := must(io.ReadAll(res.Body))
	if res.StatusCode != http.StatusOK || json.Unmarshal(body, answer) != nil {
		s.Fatalf("%s %s: %d %s", method, path, res.StatusCode, body)
	}
}

func (s *site) sessionsOf(tenant string) []session.Info {
	s.Helper()
	var page struct{ Sessions []session.Info }
	s.admin("GET", "/sessions?tenant="+tenant, &page)
	return page.Sessions
}

// only returns the site's one session.
func (s *site) only() session.Info {
	s.Helper()
	all := s.sessionsOf(s.host)
	if len(all) != 1 {
		s.Fatalf("want one session, got %+v", all)
	}
	return all[0]
}

// lists checks the users of the site's sessions, in order of name. With no
// source, it checks their number.
func (s *site) lists(want ...string) {
	s.Helper()
	var got []string
	for _, info := range s.sessionsOf(s.host) {
		got = append(got, info.User)
	}
	if slices.Sort(got); !s.named {
		want = make([]string, len(want))
	}
	if !slices.Equal(got, want) {
		s.Errorf("the sessions are those of %q, want %q", got, want)
	}
}

// revoke ends the site's sessions that the query selects, and returns how many.
func (s *site) revoke(query string) int {
	s.Helper()
	var answer struct{ Revoked int }
	s.admin("DELETE", "/sessions?tenant="+s.host+"&"+query, &answer)
	return answer.Revoked
}

// blockedName returns a user's name of this site's own, since blocks span tenants.
func (s *site) blockedName() string { return "mallory-" + strings.TrimSuffix(s.host, ".example.com") }

func (s *site) blockUser(user string) {
	s.Helper()
	s.admin("PUT", "/sessions/blocks?user="+user, new(any))
}

func (s *site) equal(what string, got, want any) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// patience bounds every wait for something that should take no time.
const patience = 20 * time.Second

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for start := time.Now(); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > patience {
			s.Fatalf("never happened: %s", what)
		}
	}
}

func (s *site) await(what string, done <-chan struct{}, limit time.Duration) {
	s.Helper()
	select {
	case <-done:
	case <-time.After(limit):
		s.Fatalf("did not happen within %v: %s", limit, what)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// inParallel runs f for each of n numbers.
func inParallel(n int, f func(int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// memoryLog is the log output "memory".
type memoryLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

var logs memoryLog

func init() { caddy.RegisterModule(&logs) }

func (*memoryLog) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.logging.writers.memory", New: func() caddy.Module { return new(memoryLog) }}
}

func (*memoryLog) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }
func (*memoryLog) String() string                                { return "memory" }
func (*memoryLog) WriterKey() string                             { return "memory" }
func (*memoryLog) OpenWriter() (io.WriteCloser, error)           { return &logs, nil }
func (*memoryLog) Close() error                                  { return nil }

func (l *memoryLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *memoryLog) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.Reset()
}

// with returns the lines that contain all the parts.
func (l *memoryLog) with(parts ...string) (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(l.text.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			lines = append(lines, line)
		}
	}
	return lines
}
