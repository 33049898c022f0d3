package handlers

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddysessions/caddy-sessions/session/jar"
)

// Source says where the name of the logged-in user can be read. It must give
// the login name, never one that users can choose for themselves.
type Source struct {
	// One of:
	//
	// - "cookie": the kept cookie `name`, read with `regexp` or `jwt`
	// - "header": the response header `name`; empty means logged out
	// - "value": the placeholder `value`, set by Caddy's own authentication
	// - "page": the app's page at `path`, read with `regexp` or `json`
	From string `json:"source"`

	// The name of the cookie, where * stands for any text, or of the header.
	Name string `json:"name,omitempty"`

	// A placeholder, such as {http.auth.user.id}.
	Value string `json:"value,omitempty"`

	// The page's path, with a query if it needs one.
	Path string `json:"path,omitempty"`

	// A pattern whose first group is the name. A cookie is URL-decoded first.
	Regexp string `json:"regexp,omitempty"`

	// Whether that group is in base64.
	Base64 bool `json:"base64,omitempty"`

	// The claim that has the name, in a cookie that is a JWT.
	JWT string `json:"jwt,omitempty"`

	// The field that has the name, such as data.user.login, in a JSON page.
	JSON string `json:"json,omitempty"`
}

// The values of Source.From.
const (
	FromCookie = "cookie"
	FromHeader = "header"
	FromValue  = "value"
	FromPage   = "page"
)

// source is a Source that is ready for use. Its methods accept nil.
type source struct {
	Source
	pattern *regexp.Regexp
	name    jar.Pattern // of the cookie
	header  string

	// These come from a preset.
	marker, remember []jar.Pattern
	markerPath       string
}

// Check reports what is wrong with the source.
func (s *Source) Check() error {
	_, err := compileSource(s, nil)
	return err
}

func compileSource(given *Source, p *preset) (*source, error) {
	s := new(source)
	switch {
	case given != nil:
		s.Source = *given
	case p.User == nil:
		return nil, nil
	default:
		s.Source, s.markerPath = *p.User, p.Marker.Path
		for _, name := range p.Marker.Names {
			s.marker = append(s.marker, jar.NewPattern(name))
		}
		if p.Remember != "" {
			s.remember = []jar.Pattern{jar.NewPattern(p.Remember)}
		}
	}

	// Each form is the source with only the fields that it may have.
	var forms []Source
	var valid bool
	switch s.From {
	case FromCookie:
		forms = []Source{{Name: s.Name, Regexp: s.Regexp, Base64: s.Base64}, {Name: s.Name, JWT: s.JWT}}
		valid, s.name = s.Name != "" && s.Regexp+s.JWT != "", jar.NewPattern(s.Name)
	case FromHeader:
		forms = []Source{{Name: s.Name}}
		valid, s.header = httpguts.ValidHeaderFieldName(s.Name), http.CanonicalHeaderKey(s.Name)
	case FromValue:
		forms, valid = []Source{{Value: s.Value}}, strings.Contains(s.Value, "{")
	case FromPage:
		forms = []Source{{Path: s.Path, Regexp: s.Regexp}, {Path: s.Path, JSON: s.JSON}}
		_, err := url.ParseRequestURI(s.Path)
		valid = err == nil && s.Path[0] == '/' && s.Regexp+s.JSON != ""
	}
	fields := s.Source
	if fields.From = ""; !valid || !slices.Contains(forms, fields) {
		return nil, ErrSourceForm
	}
	if s.Regexp == "" {
		return s, nil
	}
	var err error
	if s.pattern, err = regexp.Compile(s.Regexp); err != nil {
		return nil, fmt.Errorf("user: %w", err)
	}
	if s.pattern.NumSubexp() == 0 {
		return nil, errors.New("user: the pattern needs a group, in parentheses, around the name")
	}
	return s, nil
}

// ErrSourceForm lists the forms that a Source can take.
var ErrSourceForm = errors.New("user takes one of: cookie <name> regexp <pattern> [base64]; cookie <name> jwt <claim>; " +
	"header <name>; value <{placeholder}>; page </path> json <field>; page </path> regexp <pattern>")

func (s *source) is(from string) bool { return s != nil && s.From == from }

// reads reports whether the user's name is in the cookie of this folded name.
func (s *source) reads(folded string) bool { return s.is(FromCookie) && s.name.Match(folded) }

// newest returns the last cookie in the jar to be created with a name that fits, or nil.
func newest(j jar.Jar, names []jar.Pattern) *jar.Cookie {
	for i := range slices.Backward(j) {
		fits := func(name jar.Pattern) bool { return name.Match(jar.FoldName(j[i].Name)) }
		if j[i].Mode != jar.Pass && slices.ContainsFunc(names, fits) {
			return &j[i]
		}
	}
	return nil
}

// unmarked reports whether the jar lacks what every login of the app has.
func (s *source) unmarked(j jar.Jar) bool {
	return j.Empty() || s.marker != nil && newest(j, s.marker) == nil
}

// inJar returns the user that the jar's cookies name, the newest first.
func (s *source) inJar(j jar.Jar) string {
	if s.unmarked(j) {
		return ""
	}
	for _, c := range slices.Backward(j) {
		if c.Mode == jar.Pass || !s.name.Match(jar.FoldName(c.Name)) {
			continue
		}
		if user := strings.TrimSpace(s.inCookie(c.Value)); user != "" {
			return user
		}
	}
	return ""
}

func (s *source) inCookie(value string) string {
	value = strings.Trim(value, `"`)
	if decoded, err := url.PathUnescape(value); err == nil {
		value = decoded
	}
	if s.JWT != "" {
		// The signature is the app's business: the cookie came from the app.
		if parts := strings.Split(value, "."); len(parts) == 3 {
			return jsonField(fromBase64(parts[1]), s.JWT)
		}
		return ""
	}
	name := s.firstGroup([]byte(value))
	if s.Base64 {
		return string(fromBase64(name))
	}
	return name
}

// inPage returns the user that a page names.
func (s *source) inPage(body []byte) string {
	if s.JSON != "" {
		return strings.TrimSpace(jsonField(body, s.JSON))
	}
	return strings.TrimSpace(html.UnescapeString(s.firstGroup(body)))
}

func (s *source) firstGroup(text []byte) string {
	if groups := s.pattern.FindSubmatch(text); groups != nil {
		return string(groups[1])
	}
	return ""
}

var urlAlphabet = strings.NewReplacer("+", "-", "/", "_", "=", "")

// fromBase64 reads either alphabet, padded or not. It returns nil for other text.
func fromBase64(text string) []byte {
	data, err := base64.RawURLEncoding.DecodeString(urlAlphabet.Replace(text))
	if err != nil {
		return nil
	}
	return data
}

// jsonField returns the string or number at a dotted path, or "".
func jsonField(data []byte, path string) string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return ""
	}
	for path != "" {
		object, _ := value.(map[string]any)
		// Claims are often named like URLs, dots and all.
		if whole, ok := object[path]; ok {
			value = whole
			break
		}
		var key string
		key, path, _ = strings.Cut(path, ".")
		value = object[key]
	}
	switch v := value.(type) {
	case string:
		return v
	case json.Number:
		return v.String()
	}
	return ""
}
