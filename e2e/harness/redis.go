package harness

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Secret is a value for the `secret` option.
const Secret = "0f3c9a7be1d24c58a6b07e91f5d3c2481a9e6b7d04c5f8e3b2a1d9c7e6f50483"

// RedisOptions chooses a server. The zero value is Debian's Redis with no persistence.
type RedisOptions struct {
	Program string   // such as Redis8() or Valkey()
	Port    int      // default: a free one
	Config  string   // lines for its config file
	Args    []string // such as "--maxmemory", "16mb", or "--sentinel"
	// Client holds the credentials or TLS settings that the server will ask for.
	Client redis.Options
}

// Redis is a running server, and a client of it.
type Redis struct {
	*Process
	Client *redis.Client
	Dir    string // its working directory, which holds redis.conf and dump.rdb
	Port   int
	Addr   string // 127.0.0.1:Port
	URL    string // redis://Addr
}

// StartRedis runs a server and returns once it answers.
func StartRedis(t testing.TB, opts RedisOptions) *Redis {
	t.Helper()
	if opts.Program == "" {
		opts.Program = Redis7()
	}
	if opts.Port == 0 {
		opts.Port = FreePort(t)
	}
	r := &Redis{Dir: t.TempDir(), Port: opts.Port, Addr: Addr(opts.Port)}
	r.URL = "redis://" + r.Addr
	opts.Client.Addr = r.Addr
	r.Client = redis.NewClient(&opts.Client)
	t.Cleanup(func() { _ = r.Client.Close() })

	file := filepath.Join(r.Dir, "redis.conf")
	config := "bind 127.0.0.1\nport " + strconv.Itoa(r.Port) + "\nsave \"\"\n" + opts.Config + "\n"
	must(t, os.WriteFile(file, []byte(config), 0o600))
	ready := func() error {
		// Dialling first spares the client's back-off after a refused connection.
		if err := Listening(r.Addr)(); err != nil {
			return err
		}
		return r.Client.Ping(context.Background()).Err()
	}
	r.Process = StartProcess(t, r.Dir, nil, ready, append([]string{opts.Program, file}, opts.Args...)...)
	return r
}

// GlobalOptions is the opening of a Caddyfile that keeps its sessions in this server.
func (r *Redis) GlobalOptions() string {
	return "{\n\tsessions {\n\t\tredis " + r.URL + "\n\t\tsecret " + Secret + "\n\t}\n}\n"
}

// Info returns the fields of one section of INFO.
func (r *Redis) Info(section string) map[string]string {
	r.t.Helper()
	text, err := r.Client.Info(context.Background(), section).Result()
	must(r.t, err)
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// Calls returns how often each command has run, in scripts too, by lower-case name.
func (r *Redis) Calls() map[string]int {
	r.t.Helper()
	calls := map[string]int{}
	for name, stats := range r.Info("commandstats") {
		count, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
		n, err := strconv.Atoi(count)
		must(r.t, err)
		calls[strings.TrimPrefix(name, "cmdstat_")] = n
	}
	return calls
}
