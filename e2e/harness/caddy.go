package harness

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Caddy is a running Caddy with ports and directories of its own.
type Caddy struct {
	*Process
	Admin     *Admin
	Dir       string // its working directory, which holds Caddyfile, data/ and config/
	Port      int    // of sites written as http://…; {$PORT} in the Caddyfile
	HTTPSPort int    // of sites written as https://…; {$HTTPS_PORT} in the Caddyfile
	URL       string // http://127.0.0.1:Port
}

// StartCaddy runs a Caddyfile, with env ("NAME=value") added to the environment,
// and returns once it is served. The global options admin, http_port,
// https_port, default_bind, local_certs and skip_install_trust are added:
//
//	caddy := harness.StartCaddy(t, `http:// {
//		session
//		reverse_proxy `+backend+`
//	}`)
//	caddy.Browser().Get("/")
func StartCaddy(t testing.TB, caddyfile string, env ...string) *Caddy {
	t.Helper()
	c := &Caddy{Dir: t.TempDir(), Port: FreePort(t), HTTPSPort: FreePort(t), Admin: &Admin{t: t, Addr: Addr(FreePort(t))}}
	c.URL = "http://" + Addr(c.Port)
	must(t, c.save(caddyfile))
	env = append([]string{
		"XDG_DATA_HOME=" + filepath.Join(c.Dir, "data"),
		"XDG_CONFIG_HOME=" + filepath.Join(c.Dir, "config"),
		fmt.Sprint("PORT=", c.Port),
		fmt.Sprint("HTTPS_PORT=", c.HTTPSPort),
	}, env...)
	// Caddy holds back this answer until the first config has started.
	ready := func() error { return c.Admin.Call(http.MethodGet, "/config/", nil) }
	c.Process = StartProcess(t, c.Dir, env, ready, CaddyBinary(t), "run", "--config", "Caddyfile")
	return c
}

// Reload loads a Caddyfile, even an unchanged one, and fails the test if Caddy refuses it.
func (c *Caddy) Reload(caddyfile string) {
	c.t.Helper()
	must(c.t, c.TryReload(caddyfile))
}

// TryReload is Reload that returns the refusal. A restart uses the last
// Caddyfile that was accepted.
func (c *Caddy) TryReload(caddyfile string) error {
	req, err := http.NewRequest(http.MethodPost, "http://"+c.Admin.Addr+"/load", strings.NewReader(c.complete(caddyfile)))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "text/caddyfile")
	req.Header.Set("Cache-Control", "must-revalidate")
	status, body, err := send(req)
	if err != nil {
		return err
	}
	if status != http.StatusOK {
		return &APIError{Status: status, Body: string(body)}
	}
	return c.save(caddyfile)
}

// Browser returns a new browser profile for the HTTP port.
func (c *Caddy) Browser() *Browser { return NewBrowser(c.t, c.URL) }

// HTTPSBrowser returns a new browser profile for https://host, once Caddy has its certificate.
func (c *Caddy) HTTPSBrowser(host string) *Browser {
	c.t.Helper()
	b := NewBrowser(c.t, fmt.Sprintf("https://%s:%d", host, c.HTTPSPort))
	b.Transport.TLSClientConfig = c.TLSConfig(host)
	return b
}

// TLSConfig trusts this Caddy's local authority. It waits until host has a certificate.
func (c *Caddy) TLSConfig(host string) *tls.Config {
	c.t.Helper()
	pem, err := os.ReadFile(filepath.Join(c.Dir, "data", "caddy", "pki", "authorities", "local", "root.crt"))
	must(c.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	Eventually(c.t, 30*time.Second, func() error {
		conn, err := tls.Dial("tcp", Addr(c.HTTPSPort), &tls.Config{RootCAs: roots, ServerName: host})
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return &tls.Config{RootCAs: roots}
}

func (c *Caddy) save(caddyfile string) error {
	return os.WriteFile(filepath.Join(c.Dir, "Caddyfile"), []byte(c.complete(caddyfile)), 0o600)
}

// complete adds the global options that keep this Caddy to itself.
func (c *Caddy) complete(caddyfile string) string {
	options := fmt.Sprintf(`{
	admin %s
	http_port %d
	https_port %d
	default_bind 127.0.0.1
	local_certs
	skip_install_trust
`, c.Admin.Addr, c.Port, c.HTTPSPort)
	var comments strings.Builder
	for line := range strings.Lines(caddyfile) {
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			break
		}
		comments.WriteString(line)
	}
	rest := strings.TrimSpace(caddyfile[comments.Len():])
	if own, ok := strings.CutPrefix(rest, "{\n"); ok {
		return options + own + "\n"
	}
	return options + "}\n" + rest + "\n"
}
