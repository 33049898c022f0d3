package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/redis/go-redis/v9"
)

// A lab owns what a run needs: a scratch directory, the app, and child processes.
type lab struct {
	dir       string
	binaries  map[string]string
	app       *app
	appServer *httptest.Server
	processes []*process
	ports     map[string]bool
}

func newLab(caddyBinary string) (*lab, error) {
	dir, err := os.MkdirTemp("", "caddy-sessions-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{dir: dir, binaries: map[string]string{oursProgram: caddyBinary}, app: new(app), ports: map[string]bool{}}
	l.appServer = httptest.NewServer(l.app)
	return l, nil
}

func (l *lab) close(keepFiles bool) {
	l.stopAll()
	l.appServer.Close()
	if keepFiles {
		log.Printf("configurations and logs are in %s", l.dir)
	} else if err := os.RemoveAll(l.dir); err != nil {
		log.Print(err)
	}
}

// stopAll goes backwards, so that no proxy outlives its Redis.
func (l *lab) stopAll() {
	for _, p := range slices.Backward(l.processes) {
		p.stop()
	}
	l.processes = nil
}

// freeAddress returns a loopback address that is unused, and that it has not returned before.
func (l *lab) freeAddress() string {
	for {
		s := httptest.NewUnstartedServer(nil)
		address := s.Listener.Addr().String()
		s.Close()
		if !l.ports[address] {
			l.ports[address] = true
			return address
		}
	}
}

type process struct {
	cmd    *exec.Cmd
	cancel context.CancelFunc
	exited chan struct{}
}

// start runs a server, with its output in dir, and waits until it listens on address.
func (l *lab) start(ctx context.Context, dir, address, program string, args ...string) (*process, error) {
	output, err := os.CreateTemp(dir, filepath.Base(program)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()

	lifetime, cancel := context.WithCancel(context.Background())
	p := &process{exec.CommandContext(lifetime, program, args...), cancel, make(chan struct{})}
	p.cmd.Env = append(os.Environ(), "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	p.cmd.Stdout, p.cmd.Stderr = output, output
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = 10 * time.Second
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	l.processes = append(l.processes, p)
	go func() {
		_ = p.cmd.Wait() // its log says why it ended
		close(p.exited)
	}()

	for deadline := time.After(time.Minute); ; {
		if conn, err := net.Dial("tcp", address); err == nil {
			return p, conn.Close()
		}
		select {
		case <-time.After(2 * time.Millisecond):
			continue
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.exited:
		case <-deadline:
		}
		return nil, fmt.Errorf("%s did not start: see %s", program, output.Name())
	}
}

func (p *process) stop() {
	p.cancel()
	<-p.exited
}

// usage adds up the CPU seconds and resident bytes of some processes.
func usage(processes []*process) (cpu, resident float64, err error) {
	for _, p := range processes {
		proc, err := procfs.NewProc(p.cmd.Process.Pid)
		if err != nil {
			return 0, 0, err
		}
		stat, err := proc.Stat()
		if err != nil {
			return 0, 0, err
		}
		cpu += stat.CPUTime()
		resident += float64(stat.ResidentMemory())
	}
	return cpu, resident, nil
}

type redisServer struct {
	*redis.Client
	address string
}

// startRedis starts an empty Redis that keeps nothing on disk.
func (l *lab) startRedis(ctx context.Context) (*redisServer, error) {
	address := l.freeAddress()
	host, port, _ := net.SplitHostPort(address)
	_, err := l.start(ctx, l.dir, address, "redis-server", "--bind", host, "--port", port, "--save", "", "--dir", l.dir)
	if err != nil {
		return nil, err
	}
	return &redisServer{redis.NewClient(&redis.Options{Addr: address}), address}, nil
}

// info reads one number from INFO. Where there is no Redis, it is zero.
func (r *redisServer) info(ctx context.Context, section, field string) (float64, error) {
	if r == nil {
		return 0, nil
	}
	cmd := r.InfoMap(ctx, section)
	if err := cmd.Err(); err != nil {
		return 0, err
	}
	var value float64
	_, err := fmt.Sscan(cmd.Item(section, field), &value)
	return value, err
}
