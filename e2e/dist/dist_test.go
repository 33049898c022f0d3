// Package dist_test builds the plugin as someone without a checkout would.
package dist_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

var release = module.Version{Path: "github.com/caddysessions/caddy-sessions", Version: "v0.1.0"}

func TestBuildOutsideTheCheckout(t *testing.T) {
	repo := snapshot(t)
	app := apps.Start(t, "django")
	xcaddy := run(t, ".", nil, "go", "tool", "-n", "xcaddy")
	// The builds get a module cache of their own, so that the real one never
	// holds a made-up release. It fills from the real one where it can.
	proxies := "file://" + run(t, ".", nil, "go", "env", "GOMODCACHE") + "/cache/download," + run(t, ".", nil, "go", "env", "GOPROXY")
	cache := t.TempDir()

	for name, source := range map[string]struct {
		version string
		env     []string
	}{
		"module zip": {release.Version, []string{
			"GOPROXY=file://" + moduleProxy(t, repo) + "," + proxies,
			"GONOSUMDB=" + release.Path,
		}},
		"git URL": {"main", []string{
			"GOPROXY=" + proxies,
			"GOPRIVATE=" + release.Path,
			"GIT_ALLOW_PROTOCOL=file",
			"GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf",
			"GIT_CONFIG_VALUE_0=https://" + release.Path,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			env := append([]string{"GOMODCACHE=" + cache, "GOFLAGS=-modcacherw " + os.Getenv("GOFLAGS")}, source.env...)
			run(t, dir, env, xcaddy, "build", caddyVersion(t), "--with", release.Path+"@"+source.version)
			t.Setenv("CADDY_BIN", filepath.Join(dir, "caddy"))
			logOutEverywhere(t, app)
		})
	}
}

func logOutEverywhere(t *testing.T, app *apps.App) {
	redis := harness.StartRedis(t, harness.RedisOptions{})
	caddy := harness.StartCaddy(t, redis.GlobalOptions()+"http:// {\nsession {\n"+app.Session+"\n}\n"+app.Proxy()+"\n}")
	var browsers []*harness.Browser
	for _, user := range []string{"alice", "alice", "bob"} {
		b := caddy.Browser()
		app.Login(t, b, user, apps.Password)
		if got := app.WhoAmI(t, b); got != user {
			t.Fatalf("after %s's login the app shows %q", user, got)
		}
		browsers = append(browsers, b)
	}
	if n := caddy.Admin.Revoke("user=alice"); n != 2 {
		t.Errorf("revoked %d sessions of alice's, want 2", n)
	}
	for i, want := range []string{"", "", "bob"} {
		if got := app.WhoAmI(t, browsers[i]); got != want {
			t.Errorf("after revoking alice, browser %d is %q, want %q", i, got, want)
		}
	}
}

// snapshot commits the working tree, less what git ignores, to the branch main of a new repository.
func snapshot(t *testing.T) string {
	repo := t.TempDir()
	run(t, repo, nil, "git", "init", "--initial-branch", "main")
	run(t, repo, nil, "git", "--work-tree", harness.Root(), "add", "--all")
	run(t, repo, nil, "git", "-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false", "commit", "-m", "Snapshot")
	run(t, repo, nil, "git", "checkout", "--", ".")
	return repo
}

// moduleProxy returns a directory that serves the release in the module proxy's layout.
func moduleProxy(t *testing.T, repo string) string {
	var archive bytes.Buffer
	root := t.TempDir()
	dir := filepath.Join(root, release.Path, "@v")
	goMod, err := os.ReadFile(filepath.Join(repo, "go.mod"))
	err = errors.Join(err, zip.CreateFromVCS(&archive, release, repo, "main", ""), os.MkdirAll(dir, 0o700))
	for name, content := range map[string][]byte{
		"list":                    []byte(release.Version + "\n"),
		release.Version + ".info": []byte(`{"Version": "` + release.Version + `"}`),
		release.Version + ".mod":  goMod,
		release.Version + ".zip":  archive.Bytes(),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func caddyVersion(t *testing.T) string {
	args, err := os.ReadFile(filepath.Join(harness.Root(), "xcaddy.txt"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(args))[0]
}

// run returns what a command prints, and fails the test if the command fails.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, stderr.Bytes()[max(0, stderr.Len()-3000):])
	}
	return strings.TrimSpace(string(out))
}
