package caddysessions_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func TestValidateNeitherDialsNorWrites(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_DATA_HOME", dir)
	redis := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer redis.Close()
	for _, store := range []string{
		"",
		fmt.Sprintf("embedded %q", dir+"/own/sessions.db"),
		"secret " + long + "\nredis redis://" + redis.Addr().String(),
		"secret " + long + "\nredis sentinel main " + redis.Addr().String(),
		"secret " + long + "\nredis cluster " + redis.Addr().String(),
	} {
		if err := validateJSON(toJSON(t, "{\nsessions {\n"+store+"\n}\n}\n:8080 {\nsession {\napp gitea\n}\n}\n")); err != nil {
			t.Errorf("%s: %v", store, err)
		}
	}
	must(0, redis.SetDeadline(time.Now().Add(200*time.Millisecond)))
	if _, err := redis.Accept(); err == nil {
		t.Error("it dialled Redis")
	}
	if files := must(os.ReadDir(dir)); len(files) > 0 {
		t.Errorf("it wrote %v", files)
	}
}

// eventTrap is the event handler "trap". It is stuck until the test takes the event.
type eventTrap struct{}

var trapped = make(chan string)

func init() { caddy.RegisterModule(eventTrap{}) }

func (eventTrap) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "events.handlers.trap", New: func() caddy.Module { return new(eventTrap) }}
}

func (eventTrap) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (eventTrap) Handle(_ context.Context, e caddy.Event) error {
	trapped <- fmt.Sprint(e.Name(), " ", e.Data["user"], " ", e.Data["reason"])
	return nil
}

func TestAStuckEventHandlerHoldsUpNoRequest(t *testing.T) {
	srv := &server{global: "events {\non created trap\non ended trap\non revoked trap\n}"}
	srv.play(t, scenario{name: "and misses no event", session: sources["header"], run: func(s *site) {
		s.loggedIn("alice").post("/?logout")
		s.loggedIn("bob").is("bob")
		s.revoke("user=bob")
		var got []string
		for range 4 {
			select {
			case e := <-trapped:
				got = append(got, e)
			case <-time.After(patience):
				s.Fatalf("only got %q", got)
			}
		}
		s.equal("the events", strings.Join(got, ", "), "created alice login, ended alice logout, created bob login, revoked bob user")
	}})
}
