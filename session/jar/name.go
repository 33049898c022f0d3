package jar

import (
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// FoldName maps all spellings that some backend takes for one cookie name to
// one string: URL-decoded, trimmed, in lower case, with "_" for punctuation.
func FoldName(name string) string {
	if decoded, err := url.QueryUnescape(name); err == nil {
		name = decoded
	}
	// PHP ends a name at a NUL, and after its last array index.
	name, _, _ = strings.Cut(name, "\x00")
	for i := strings.IndexByte(name, '['); i >= 0 && i+1 < len(name); i++ {
		if name[i] == ']' && name[i+1] != '[' {
			name = name[:i+1]
		}
	}
	// Python trims Unicode spaces, and Latin-1 ones, which are not UTF-8.
	name = strings.TrimFunc(name, func(r rune) bool {
		return r <= ' ' || r >= utf8.RuneSelf && (unicode.IsSpace(r) || r == utf8.RuneError)
	})
	return strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9':
			return r
		case unicode.IsLetter(r):
			return unicode.ToLower(unicode.ToUpper(r))
		}
		return '_'
	}, name)
}

// Pattern matches folded cookie names. It is the literal parts of a name in
// which "*" stands for any text.
type Pattern []string

// NewPattern compiles a name that may contain "*".
func NewPattern(name string) Pattern {
	parts := strings.Split(name, "*")
	for i, part := range parts {
		parts[i] = FoldName(part)
	}
	return parts
}

// Match reports whether a name, as returned by FoldName, fits the pattern.
func (p Pattern) Match(folded string) bool {
	rest, ok := strings.CutPrefix(folded, p[0])
	if !ok || len(p) == 1 {
		return ok && rest == ""
	}
	for _, part := range p[1 : len(p)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, p[len(p)-1])
}

// Specificity is greater for patterns that leave less to their wildcards.
func (p Pattern) Specificity() int {
	if len(p) == 1 {
		return maxPairSize + 1
	}
	return len(strings.Join(p, ""))
}
