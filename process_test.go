package caddysessions_test

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"testing"
)

// forked runs the test again in a process of its own, beside the other tests,
// and reports whether it did. A process has only one Caddy, so this is how a
// test that mostly waits keeps out of the others' way.
func forked(t *testing.T, env ...string) bool {
	const marker = "CADDY_SESSIONS_FORKED_TEST"
	if os.Getenv(marker) != "" || env == nil && testing.CoverMode() != "" {
		return false
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	cmd.Env = append(append(os.Environ(), marker+"=1"), env...)
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	// Until it has started, a child holds our listeners open: freeAddress must not overlap.
	must(0, cmd.Start())
	t.Parallel() // the next test starts now
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v\n%s", err, &out)
	}
	return true
}

// freeAddress returns an address for Caddy. A closed connection lingers on it,
// so that the system gives the port to no other process in the meantime.
func freeAddress() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	client := must(net.Dial("tcp", l.Addr().String()))
	defer client.Close()
	_ = must(l.Accept()).Close()
	return l.Addr().String()
}
