package ops_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// unknownID is well formed, and no session's.
var unknownID = strings.Repeat("a", 40)

// refuses checks the answer to a call such as "GET /sessions".
func refuses(t *testing.T, c *harness.Caddy, call string, status int, cause string) {
	t.Helper()
	method, target, _ := strings.Cut(call, " ")
	refusal, ok := errors.AsType[*harness.APIError](c.Admin.Call(method, target, nil))
	if !ok {
		t.Errorf("%s was not refused", call)
		return
	}
	var answer struct{ Error string }
	err := json.Unmarshal([]byte(refusal.Body), &answer)
	if err = errors.Join(err, equal("status", refusal.Status, status), contains(answer.Error, cause)); err != nil {
		t.Errorf("%s: %v", call, err)
	}
}

func TestAdminRefusesBadCalls(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	login(t, c, "alice")
	id := c.Admin.List("")[0].ID
	for status, calls := range map[int]map[string]string{
		http.StatusBadRequest: {
			"GET /sessions?usr=alice":                      `unknown parameter "usr"`,
			"GET /sessions?limit=0":                        "limit must be",
			"GET /sessions?limit=many":                     "limit must be",
			"GET /sessions?cursor=nonsense":                "cursor",
			"GET /sessions?user=%zz":                       "percent-encode",
			"GET /sessions/health?full=true":               "no parameters",
			"DELETE /sessions":                             "say what to revoke",
			"DELETE /sessions?except=" + id:                "say what to revoke",
			"DELETE /sessions?user=":                       "user is empty",
			"DELETE /sessions?user=%20&tenant=" + wiki:     "user is empty",
			"DELETE /sessions?user=alice&tenant=":          "tenant is empty",
			"DELETE /sessions?usr=bob&tenant=" + wiki:      "unknown parameter",
			"DELETE /sessions?user=bob;x&tenant=" + wiki:   "percent-encode",
			"DELETE /sessions?user=alice&user=bob":         "more than once",
			"DELETE /sessions?all=false":                   "can only be true",
			"DELETE /sessions?anonymous=no&tenant=" + wiki: "can only be true",
			"DELETE /sessions?all=true&user=bob":           "stands alone",
			"DELETE /sessions?anonymous=true&user=alice":   "with tenant only",
			"DELETE /sessions?user=alice&except=mine":      "except: ",
			"DELETE /sessions/" + id + "?user=bob":         "no parameters",
			"PUT /sessions/blocks":                         "say whom",
			"PUT /sessions/blocks?user=":                   "user is empty",
			"PUT /sessions/blocks?user=alice&for=ever":     "duration",
			"PUT /sessions/blocks?user=alice&for=-1h":      "duration",
			"PUT /sessions/blocks?user=alice&tenant=x":     "unknown parameter",
			"DELETE /sessions/blocks":                      "say whom",
		},
		http.StatusNotFound: {
			"GET /sessions/" + unknownID:    "no such session",
			"DELETE /sessions/" + unknownID: "no such session",
			"GET /sessions/alice":           "40 letters",
			"DELETE /sessions/alice":        "40 letters",
		},
		http.StatusMethodNotAllowed: {
			"POST /sessions":          "DELETE, GET",
			"PUT /sessions/" + id:     "DELETE, GET",
			"POST /sessions/blocks":   "DELETE, GET, PUT",
			"DELETE /sessions/health": "GET",
		},
	} {
		for call, cause := range calls {
			refuses(t, c, call, status, cause)
		}
	}
	must(t, equal("user after the refusals", c.Admin.Show(id).User, "alice"))

	c.Reload(onRedis("redis://"+harness.Addr(harness.FreePort(t))+" {\ntimeout 200ms\n}", harness.Secret) + site())
	for _, call := range []string{
		"GET /sessions", "GET /sessions/" + id, "DELETE /sessions/" + id, "DELETE /sessions?user=alice",
		"GET /sessions/blocks", "PUT /sessions/blocks?user=alice", "DELETE /sessions/blocks?user=alice",
	} {
		refuses(t, c, call, http.StatusServiceUnavailable, "store unavailable")
	}
	must(t, contains(c.Log(), `"revoke failed"`, `"block failed"`))

	c.Reload("http:// {\nrespond hello\n}")
	refuses(t, c, "GET /sessions", http.StatusNotFound, "no `session` directive")
}

// Each line runs in a shell, with $ID the id of a session of alice's.
func TestEveryCommandInTheDocs(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	bin := t.TempDir()
	must(t, os.Symlink(harness.CaddyBinary(t), filepath.Join(bin, "caddy")))
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readFile(t, "docs/admin.md")+readFile(t, "docs/monitoring.md"), -1)
	must(t, equal("the docs have commands", len(blocks) > 0, true))
	for _, block := range blocks {
		for line := range strings.Lines(block[1]) {
			if len(c.Admin.List("user=alice")) == 0 {
				c.Admin.Unblock("user=alice")
				login(t, c, "alice")
			}
			script := `curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }; ` + strings.ReplaceAll(line, "localhost:2019", c.Admin.Addr)
			cmd := exec.Command("sh", "-c", script)
			cmd.Dir = c.Dir
			cmd.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "CADDY_ADMIN="+c.Admin.Addr, "ID="+c.Admin.List("user=alice")[0].ID)
			if out, err := cmd.CombinedOutput(); err != nil || len(out) == 0 {
				t.Errorf("%s: %v\n%s", line, err, out)
			}
			revokes := regexp.MustCompile(`DELETE .*/sessions[?/][^b]|PUT|sessions (revoke|block) `).MatchString(line)
			spares := regexp.MustCompile(`except|anonymous`).MatchString(line)
			must(t, equal("alice is logged out by "+line, len(c.Admin.List("user=alice")) == 0, revokes && !spares))
		}
	}
}
