package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The programs that the lab builds. The versions of scs and its Caddy are in go.mod.
const (
	oursProgram   = "caddy"
	scsProgram    = "scs"
	oauth2Program = "oauth2-proxy"

	xcaddyPackage = "github.com/caddyserver/xcaddy/cmd/xcaddy@v0.4.5"
	oauth2Package = "github.com/oauth2-proxy/oauth2-proxy/v7@v7.15.6"
)

// binary builds a program on first use. It goes to the user's cache directory,
// where Go skips the link if nothing has changed since the last run.
func (l *lab) binary(ctx context.Context, program string) (string, error) {
	if path := l.binaries[program]; path != "" {
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "caddy-sessions-bench")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, program)

	cmd := exec.CommandContext(ctx, "go")
	cmd.Env = append(os.Environ(), "GOBIN="+dir)
	switch program {
	case oursProgram:
		args, err := os.ReadFile("../xcaddy.txt")
		if err != nil {
			return "", fmt.Errorf("%w: run this in bench/, or give -caddy", err)
		}
		cmd.Dir = ".."
		cmd.Args = append([]string{"go", "run", xcaddyPackage, "build", "--output", path}, strings.Fields(string(args))...)
	case scsProgram: // with xcaddy's flags, so that the two Caddys are compiled alike
		cmd.Args = []string{"go", "install", "-ldflags=-w -s", "-trimpath", "-tags=nobadger,nomysql,nopgx", "./scs"}
	case oauth2Program:
		cmd.Args = []string{"go", "install", "-trimpath", oauth2Package}
	}
	log.Printf("building %s", program)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", program, err, out)
	}
	l.binaries[program] = path
	return path, nil
}
