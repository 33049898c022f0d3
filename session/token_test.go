package session_test

import (
	"encoding/base32"
	"math/big"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/session"
)

// Each of the 128 bits before the public id must take both values, and so
// cannot follow from the user, the tenant or the time: the clock stands still.
func TestTokensAreRandom(t *testing.T) {
	inFleet(t, func(f *fleet) {
		n := f.start("node")
		var first *big.Int
		varying, seen := new(big.Int), make(map[string]bool)
		for range 64 {
			text := strings.ToUpper(n.login("alice").claim.Token.Reveal())
			secret := must(base32.StdEncoding.WithPadding(base32.NoPadding).DecodeString(text))[:16]
			bits := new(big.Int).SetBytes(secret)
			if seen[string(secret)] = true; first == nil {
				first = bits
			}
			varying.Or(varying, new(big.Int).Xor(first, bits))
		}
		f.expect("different tokens", len(seen), 64)
		f.expect("the bits that vary", varying.Text(16), strings.Repeat("f", 32))
	})
}

func FuzzParseToken(f *testing.F) {
	f.Add(strings.Repeat("a", 66))
	f.Add(strings.Repeat("z7", 32) + "2e")
	f.Add(" " + strings.Repeat("Z7", 20))
	f.Fuzz(func(t *testing.T, text string) {
		if token, ok := session.ParseToken(text); ok && token.Reveal() != text {
			t.Fatalf("%q was read as %q", text, token.Reveal())
		}
		if id, err := session.ParseID(text); err == nil && id.String() != strings.ToLower(strings.TrimSpace(text)) {
			t.Fatalf("%q was read as %q", text, id)
		}
	})
}
