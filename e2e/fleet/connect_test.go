package fleet_test

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// exercise takes sessions through their life, over the first two nodes.
func (f *fleet) exercise() {
	t, a, b := f.t, f.nodes[0], f.nodes[1]
	t.Helper()
	alice := f.visitor()
	_, err := alice.get(a, "/note?set=before")
	must(t, err)
	alice.user = "alice"
	_, err = alice.get(b, "/login?user=alice")
	must(t, err)
	for _, step := range [][2]string{{"after", "before"}, {"", "after"}} {
		note, err := alice.get(a, "/note?set="+step[0])
		must(t, cmp.Or(err, equal("her note", note, step[1])))
	}

	others := f.loginMany("user", 20)
	must(t, cmp.Or(f.in(alice), f.in(others...), equal("sessions listed", len(b.Admin.List("limit=7")), 21)))
	f.logout(others[0])
	must(t, equal("her sessions revoked", a.Admin.Revoke("user=alice"), 1))
	must(t, cmp.Or(f.out(alice), f.in(others[1:]...), equal("sessions counted", b.Admin.Health().Sessions, 19)))
	must(t, equal("sessions revoked", b.Admin.Revoke("all=true"), 19))
	must(t, f.out(others...))
}

// The examples' Caddyfiles run as they are, on each program.
func TestExamples(t *testing.T) {
	t.Parallel()
	for _, topology := range []string{"sentinel", "cluster"} {
		for name, program := range programs {
			t.Run(topology+","+name, func(t *testing.T) {
				t.Parallel()
				st := topologies[topology](t, setup{program: program})
				f := startFleet(t, st, 0, config{})
				for range 2 {
					f.nodes = append(f.nodes, harness.StartCaddy(t, example(t, topology+".Caddyfile"),
						"SITE=http://", "APP="+f.app, "SENTINELS="+addresses(st.sentinels), "CLUSTER="+addresses(st.servers[:3]),
						"REDIS_PASSWORD=change-me-caddy", "SENTINEL_PASSWORD=change-me-discovery", "SESSION_SECRET="+harness.Secret))
				}
				f.exercise()
				f.health("ok")
				must(t, equal("the store", f.nodes[0].Admin.Health().Store, topology))
				if topology == "sentinel" {
					dbs := st.servers[0].Info("keyspace")
					must(t, equal("only db 1 is used", len(dbs) == 1 && dbs["db1"] != "", true))
				}
			})
		}
	}
}

// A proxy's endpoint looks like one server, but refuses a command that spans
// slots. So does a cluster of one server.
func TestPlainURLSpansNoSlots(t *testing.T) {
	t.Parallel()
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			st := startSingle(t, setup{program, "cluster-enabled yes"})
			master := st.servers[0]
			master.do("cluster", "addslotsrange", 0, 16383)
			eventually(t, func() error { return master.Client.Exists(t.Context(), "any").Err() })

			f := startFleet(t, st, 2, config{session: "max_sessions 5"})
			f.exercise()
			brief := f.add(st, config{session: "idle_timeout 1s"})
			_, err := f.tryLogin(brief, "brief")
			must(t, err)
			eventually(t, func() error { return equal("sessions left", brief.Admin.Health().Sessions, 0) })
			must(t, equal("commands that spanned slots", master.Info("errorstats")["errorstat_CROSSSLOT"], ""))
			must(t, equal("the server refuses those", master.Client.Exists(t.Context(), "a", "b").Err() != nil, true))
		})
	}
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "redis.sock")
	st := startSingle(t, setup{config: "unixsocket " + socket})
	st.target, st.options = "unix://caddy:change-me-caddy@"+socket+"?db=2", ""
	startFleet(t, st, 2, config{}).exercise()
	must(t, equal("db 2 is used", st.servers[0].Info("keyspace")["db2"] != "", true))
}

func TestWrongPassword(t *testing.T) {
	t.Parallel()
	st := startSingle(t, setup{})
	st.options = "username caddy\npassword not-the-password\n"
	f := startFleet(t, st, 1, impatient)
	must(t, f.visitor().unavailable(f.nodes[0], "/login?user=alice"))
	f.health("down")
	told := f.nodes[0].Log() + fmt.Sprint(f.nodes[0].Admin.Health())
	must(t, equal("the cause is given", strings.Contains(told, "WRONGPASS"), true))
	must(t, equal("the password is given", strings.Contains(told, "not-the-password"), false))
}

// selfSigned writes a certificate that is its own authority, and its key.
func selfSigned(t *testing.T, name string) (certFile, keyFile string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = name
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	write := func(kind string, der []byte) string {
		file := filepath.Join(t.TempDir(), "pem")
		must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return file
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", key)
}

func TestTLSWithClientCertificate(t *testing.T) {
	t.Parallel()
	serverCert, serverKey := selfSigned(t, "redis.test")
	clientCert, clientKey := selfSigned(t, "caddy.test")
	port := harness.FreePort(t)
	st := startSingle(t, setup{config: fmt.Sprintf("tls-port %d\ntls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %s", port, serverCert, serverKey, clientCert)})
	st.target = "rediss://" + harness.Addr(port)
	with := func(lines ...string) config {
		return config{redis: impatient.redis + "\ntls {\n" + strings.Join(lines, "\n") + "\n}"}
	}
	ca, identity, name := "ca "+serverCert, "client_cert "+clientCert+" "+clientKey, "server_name redis.test"
	f := startFleet(t, st, 2, with(ca, identity, name))
	f.exercise()

	for what, c := range map[string]config{
		"no client certificate": with(ca, name),
		"another authority":     with("ca "+clientCert, identity, name),
		"another name":          with(ca, identity, "server_name other.test"),
	} {
		if err := f.visitor().unavailable(f.add(st, c), "/login?user=alice"); err != nil {
			t.Errorf("with %s: %v", what, err)
		}
	}
}

// Two fleets with the same secret share a server, and nothing else.
func TestKeyPrefix(t *testing.T) {
	t.Parallel()
	st := startSingle(t, setup{})
	st.servers[0].do("acl", "setuser", "caddy", "resetkeys", "~blue:*", "~green:*")
	blue, green := startFleet(t, st, 2, config{redis: "key_prefix blue:"}), startFleet(t, st, 1, config{redis: "key_prefix green:"})
	alice := green.login("alice")
	must(t, blue.out(alice))
	blue.exercise()
	must(t, green.in(alice))
}
