package caddysessions_test

import (
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// A link is the way to Redis. It can delay commands, or stop them.
type link struct {
	net.Listener
	delay  atomic.Int64
	frozen sync.RWMutex
}

func newLink(t *testing.T) *link {
	target := miniredis.RunT(t).Addr()
	l := &link{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go l.relay(client, target)
		}
	}()
	return l
}

func (l *link) relay(client net.Conn, target string) {
	defer client.Close()
	redis, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer redis.Close()
	go io.Copy(client, redis) //nolint:errcheck // it ends with the connections
	for buf := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = client.Read(buf)
		time.Sleep(time.Duration(l.delay.Load()))
		l.frozen.RLock()
		_, _ = redis.Write(buf[:n])
		l.frozen.RUnlock()
	}
}

func TestASlowStoreLosesNoLogin(t *testing.T) {
	if forked(t) {
		return
	}
	l := newLink(t)
	// With no cache, only the store can know of the login.
	srv := &server{redis: l.Addr().String() + " {\ntimeout 20s\n}\ncache_size off"}
	srv.play(t, scenario{name: "the browser follows the redirect at once", run: func(s *site) {
		b := s.browser()
		b.get("/", hides("cart=1"))
		l.delay.Store(int64(300 * time.Millisecond))
		res := b.login("alice").get("/")
		s.equal("the user", res.User, "alice")
		s.equal("the jar", res.pairs(), "cart=1")
	}}.withOrWithoutSource()...)
	l.delay.Store(0)
}

func TestAStoreThatIsDownAnswers503(t *testing.T) {
	if forked(t) {
		return
	}
	const timeout = 2 * time.Second // the default
	l := newLink(t)
	(&server{redis: l.Addr().String()}).play(t, scenario{name: "and the browser keeps its cookie", session: sources["header"], run: func(s *site) {
		b := s.loggedIn("alice")
		events := b.stream("/events")
		refused := func(b *browser, method, target string) {
			start := time.Now()
			res := b.send(method, target, sets("copy="+long)).is(http.StatusServiceUnavailable).setsNothing()
			s.equal(target+" waited too long", time.Since(start) > 2*timeout, false)
			s.equal("the app's body", res.body, "")
			s.equal("Cache-Control", res.Header.Get("Cache-Control"), "no-store")
		}

		l.frozen.Lock()
		thaw := sync.OnceFunc(l.frozen.Unlock)
		defer thaw()
		// The node still trusts its cache, so these fail on their way back.
		inParallel(2, func(i int) { refused([]*browser{b, s.browser()}[i], "POST", []string{"/", "/?login=bob"}[i]) })
		refused(b, "GET", "/")
		streams{events}.end(promptly) // the node could not hear of a revocation
		s.browser().get("/", sends("Cookie", "theme=dark; auth=alice."+long)).carried("theme=dark")

		thaw()
		s.eventually("the store is back", func() bool { return b.get("/").StatusCode == http.StatusOK })
		b.is("alice")
	}})
}
