package harness

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root is the repository's directory. Tests run in a folder of e2e.
func Root() string {
	root, err := filepath.Abs("../..")
	if err != nil {
		panic(err)
	}
	return root
}

// Home is where install.sh puts what does not come from Debian.
func Home() string {
	return cmp.Or(os.Getenv("E2E_HOME"), filepath.Join(os.Getenv("HOME"), ".cache", "caddy-sessions-e2e"))
}

// Redis7 is the path of Debian's redis-server.
func Redis7() string { return "/usr/bin/redis-server" }

// Redis8 is the path of conda-forge's redis-server.
func Redis8() string { return filepath.Join(Home(), "redis-server", "bin", "redis-server") }

// Valkey is the path of conda-forge's valkey-server.
func Valkey() string { return filepath.Join(Home(), "valkey-server", "bin", "valkey-server") }

// Promtool is the path of Debian's promtool.
func Promtool() string { return "/usr/bin/promtool" }

// CaddyBinary is the path of the Caddy under test: $CADDY_BIN if that is set,
// or else the result of `xcaddy build $(cat xcaddy.txt)`.
func CaddyBinary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("CADDY_BIN"); path != "" {
		return path
	}
	path, err := builtCaddy()
	must(t, err)
	return path
}

// builtCaddy names the binary after its sources, so that the test binaries of
// all packages share one build.
var builtCaddy = sync.OnceValues(func() (string, error) {
	sum, err := sourceSum()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprint("caddy-sessions-e2e-", os.Getuid()))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "caddy-"+sum)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	build := exec.Command("sh", "-ec", `xcaddy=$(go -C e2e tool -n xcaddy)
		"$xcaddy" build $(cat xcaddy.txt) --output "$0.new"
		mv "$0.new" "$0"`, path)
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("xcaddy build: %w\n%s", err, out)
	}
	return path, nil
})

// sourceSum hashes the files of the plugin's module, less its tests and prose.
func sourceSum() (string, error) {
	root, sum := os.DirFS(Root()), sha256.New()
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			_, err := fs.Stat(root, path+"/go.mod")
			if err == nil || strings.HasPrefix(entry.Name(), ".") {
				return fs.SkipDir
			}
			return nil
		}
		if strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, ".md") {
			return nil
		}
		content, err := fs.ReadFile(root, path)
		sum.Write(append([]byte(path), content...))
		return err
	})
	return fmt.Sprintf("%.8x", sum.Sum(nil)), err
}
