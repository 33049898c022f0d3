package session_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

var writeFormat = flag.String("write-format", "", "write today's stored format to this new folder of testdata")

const chrome = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

// Every folder of testdata/formats was written by some release, and must open whole.
func TestStoredFormats(t *testing.T) {
	if *writeFormat != "" {
		inFleet(t, saveFormat)
	}
	dirs := must(filepath.Glob("testdata/formats/*"))
	if len(dirs) == 0 {
		t.Fatal("no formats")
	}
	for _, dir := range dirs {
		inFleet(t, func(f *fleet) {
			must(0, os.CopyFS(filepath.Join(f.dir, "old"), os.DirFS(dir)))
			file := func(name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }
			f.expect("blocked by the ledger file", refused(f.start("old/ledger"), "bob"), true)

			f.open("old/sessions.db")
			n := f.start("new")
			f.expect("blocked by the log", refused(n, "bob"), true)
			f.expect("listing", string(must(json.Marshal(n.list(session.Query{User: "alice"})))), file("list.json"))
			token, _ := session.ParseToken(file("token"))
			f.expect("cookies", (&browser{claim: &session.Claim{Token: token}}).sees(n), `sid=alice; b={"é":1}`)
		})
	}
}

func saveFormat(f *fleet) {
	n := f.start("ledger")
	alice := n.loginWith(&browser{agent: chrome}, "alice")
	must(alice.request(n, set(`b={"é":1}; Max-Age=9999; Secure; SameSite=None; Domain=example.com`)))
	must(n.Block("bob", time.Hour, "test"))
	list := must(json.Marshal(n.list(session.Query{})))
	n.stop()
	must(0, os.WriteFile(filepath.Join(f.dir, "list.json"), list, 0o600))
	must(0, os.WriteFile(filepath.Join(f.dir, "token"), []byte(alice.claim.Token.Reveal()), 0o600))
	must(0, os.CopyFS(filepath.Join("testdata/formats", *writeFormat), os.DirFS(f.dir)))
}
