package caddysessions_test

import (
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
	done := make(chan error, 1)
	var out []byte
	go func() {
		var err error
		out, err = cmd.CombinedOutput()
		done <- err
	}()
	t.Parallel() // the next test starts now
	if err := <-done; err != nil {
		t.Errorf("%v\n%s", err, out)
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
