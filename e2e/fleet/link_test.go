package fleet_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// A link is one node's network path to a store. While it is cut, whatever is
// sent over it vanishes, as in a partition.
type link struct {
	cut atomic.Bool
	// slow delays all that is sent, as distance would.
	slow atomic.Bool
	// ports puts the link's ports in place of the servers' in what sentinels and
	// cluster nodes answer, so that the node cannot find a way around.
	ports *strings.Replacer
}

// behindLink returns the store as it is reached over a new link.
func (st *store) behindLink(t *testing.T) (*store, *link) {
	far, l := *st, new(link)
	var pairs []string
	listeners := map[string]net.Listener{}
	for _, s := range slices.Concat(st.servers, st.sentinels) {
		port := harness.FreePort(t)
		listener, err := net.Listen("tcp", harness.Addr(port))
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		listeners[s.Addr] = listener
		far.target = strings.ReplaceAll(far.target, s.Addr, harness.Addr(port))
		for _, form := range []string{"\n%d\r", ":%d\r"} {
			pairs = append(pairs, fmt.Sprintf(form, s.Port), fmt.Sprintf(form, port))
		}
	}
	l.ports = strings.NewReplacer(pairs...)
	for addr, listener := range listeners {
		go l.serve(listener, addr)
	}
	return &far, l
}

func (l *link) serve(listener net.Listener, addr string) {
	for {
		node, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", addr)
		if err != nil {
			_ = node.Close()
			continue
		}
		go l.carry(server, node, strings.NewReplacer())
		go l.carry(node, server, l.ports)
	}
}

func (l *link) carry(to io.WriteCloser, from io.Reader, rewrite *strings.Replacer) {
	defer func() { _ = to.Close() }()
	buf := make([]byte, 64<<10)
	for lost := false; ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if l.slow.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		// A connection that has lost bytes is of no more use.
		if lost = lost || l.cut.Load(); !lost {
			if _, err := io.WriteString(to, rewrite.Replace(string(buf[:n]))); err != nil {
				return
			}
		}
	}
}
