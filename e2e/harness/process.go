package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	startTimeout = 3 * time.Minute // a dozen apps may be starting on two cores
	stopTimeout  = 20 * time.Second
	linesShown   = 60
)

// Process is a child program that can be stopped and started again.
type Process struct {
	t       testing.TB
	argv    []string
	env     []string
	dir     string
	logFile string
	ready   func() error

	pid    int
	exited chan struct{}
}

// StartProcess runs argv in dir, with env added to the environment, and returns
// once ready returns nil.
func StartProcess(t testing.TB, dir string, env []string, ready func() error, argv ...string) *Process {
	t.Helper()
	p := &Process{t: t, argv: argv, env: env, dir: dir, ready: ready, logFile: filepath.Join(t.TempDir(), "output")}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := strings.Split(p.Log(), "\n")
			t.Logf("last output of %v:\n%s", argv, strings.Join(lines[max(0, len(lines)-linesShown):], "\n"))
		}
	})
	p.Start()
	return p
}

// Listening is a readiness check that passes once addr accepts connections.
func Listening(addr string) func() error {
	return func() error {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Start runs the program again after Stop or Kill, and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(p.t, err)
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), p.env...)
	cmd.Stdout, cmd.Stderr = log, log
	// Kill ends the whole group; the death signal covers a test binary that crashes.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	must(p.t, errors.Join(cmd.Start(), log.Close()))

	exited := make(chan struct{})
	p.pid, p.exited = cmd.Process.Pid, exited
	go func() {
		_ = cmd.Wait()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // children that it left behind
		close(exited)
	}()
	Eventually(p.t, startTimeout, func() error {
		if !p.Running() {
			p.t.Fatalf("%v exited while starting: %v", p.argv, cmd.ProcessState)
		}
		return p.ready()
	})
}

// Stop asks the program to end (SIGTERM) and waits until it has.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	Eventually(p.t, stopTimeout, func() error {
		if p.Running() {
			return fmt.Errorf("%v still runs after SIGTERM", p.argv)
		}
		return nil
	})
}

// Kill ends the program and its children as kill -9 does.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.pid, syscall.SIGKILL) // fails only if it has just ended
		<-p.exited
	}
}

// Restart stops the program if it runs, and starts it with the same ports and files.
func (p *Process) Restart() {
	p.t.Helper()
	if p.Running() {
		p.Stop()
	}
	p.Start()
}

// Signal sends sig to the program: SIGSTOP freezes it and SIGCONT thaws it.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	must(p.t, syscall.Kill(p.pid, sig))
}

// Running reports whether the program has been started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.exited != nil
	}
}

// PID is the id of the program's current run.
func (p *Process) PID() int { return p.pid }

// Log returns all that the program has printed, over all its runs.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logFile)
	must(p.t, err)
	return string(text)
}
