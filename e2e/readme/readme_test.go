// Package readme_test follows the README's first screen in a copy of the repository.
package readme_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

func TestTheFirstScreen(t *testing.T) {
	dir, port, admin := t.TempDir(), harness.FreePort(t), harness.Addr(harness.FreePort(t))
	env := []string{
		fmt.Sprint("DEMO_PORT=", port), fmt.Sprint("DEMO_APP_PORT=", harness.FreePort(t)), "CADDY_ADMIN=" + admin,
		"XDG_DATA_HOME=" + t.TempDir(), "XDG_CONFIG_HOME=" + t.TempDir(), "ROOT=" + harness.Root(),
	}
	run := func(script string) string {
		t.Helper()
		cmd := exec.Command("bash", "-eo", "pipefail", "-c", strings.ReplaceAll(script, "localhost:2019", admin))
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
	run(`git clone -q "$ROOT" .`)
	readme, err := os.ReadFile(filepath.Join(dir, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	if len(blocks) != 4 || blocks[3][1] != "go test ./...\n" {
		t.Fatalf("the README's commands have changed: %q", blocks)
	}

	harness.StartProcess(t, dir, env, harness.Listening(harness.Addr(port)), "bash", "-c", blocks[0][1])
	browser := harness.NewBrowser(t, fmt.Sprint("http://localhost:", port))
	shows := func(path, want string) {
		t.Helper()
		if body := browser.Get(path).Body; !strings.Contains(body, want) {
			t.Fatalf("%s: no %q in %s", path, want, body)
		}
	}
	for _, revoke := range []string{blocks[1][1], blocks[2][1]} {
		browser.PostForm("/login/alice", nil)
		shows("/", "Hello, alice!")
		shows("/devices", "This device")
		run(fmt.Sprintf("curl -fsS -u operator:demo localhost:%d/ops | grep alice", port))
		if out := run(revoke); !strings.Contains(out, "alice") {
			t.Errorf("alice is not listed in %s", out)
		}
		shows("/", "Nobody is logged in")
	}
	browser.PostForm("/login/bob", nil)
	shows("/", "Hello, bob!")
	browser.PostForm("/logout", nil)
	if out := run("./caddy sessions list"); strings.Contains(out, "bob") {
		t.Errorf("bob is still listed: %s", out)
	}
}
