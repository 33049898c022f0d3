package session

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// ID names a session. It is public, and opens nothing. Its parts are a tenant
// tag, a user tag and a random serial, so that a store can find a session's
// indexes without reading its record.
type ID [len(TenantTag{}) + len(UserTag{}) + serialSize]byte

// TenantTag is a hash of a tenant's name.
type TenantTag [6]byte

// UserTag is a keyed hash of a user's name, or random if there is no user.
type UserTag [10]byte

const serialSize = 9

// ErrBadID is returned for text that is not a session's id.
var ErrBadID = errors.New("a session id is 40 letters and digits")

const idAlphabet = "abcdefghijklmnopqrstuvwxyz234567"

var idEncoding = base32.NewEncoding(idAlphabet).WithPadding(base32.NoPadding)

// ParseID reads an id as String wrote it, or as a person typed it.
func ParseID(text string) (ID, error) {
	var id ID
	if !decodeText(id[:], strings.ToLower(strings.TrimSpace(text))) {
		return ID{}, ErrBadID
	}
	return id, nil
}

func newID(tenant TenantTag, user UserTag) ID {
	var id ID
	n := copy(id[:], tenant[:])
	n += copy(id[n:], user[:])
	rand.Read(id[n:])
	return id
}

func (id ID) String() string { return idEncoding.EncodeToString(id[:]) }

// Tenant returns the tag of the session's tenant.
func (id ID) Tenant() TenantTag { return TenantTag(id[:]) }

// User returns the tag of the session's user.
func (id ID) User() UserTag { return UserTag(id[len(TenantTag{}):]) }

// Serial returns the part that tells a user's sessions in one tenant apart.
func (id ID) Serial() []byte { return id[len(id)-serialSize:] }

func tenantTag(tenant string) TenantTag {
	sum := sha256.Sum256([]byte(fold(tenant)))
	return TenantTag(sum[:])
}

// fold returns the form in which operators' look-ups compare names.
func fold(name string) string {
	return norm.NFC.String(cases.Fold().String(strings.TrimSpace(name)))
}

// Token is what a browser holds: 128 random bits, and the id of the session
// that they open. The store has only their digest.
type Token struct {
	secret [16]byte
	ID     ID
}

type digest [16]byte

const tokenSize = len(Token{}.secret) + len(ID{})

// ParseToken reads the value of a token cookie.
func ParseToken(text string) (Token, bool) {
	var raw [tokenSize]byte
	ok := decodeText(raw[:], text)
	t := Token{}
	copy(t.ID[:], raw[copy(t.secret[:], raw[:]):])
	return t, ok
}

func newToken(id ID) Token {
	t := Token{ID: id}
	rand.Read(t.secret[:])
	return t
}

// Reveal returns the token as a cookie value.
func (t Token) Reveal() string {
	return idEncoding.EncodeToString(append(t.secret[:], t.ID[:]...))
}

// Hint tells the tokens of one session apart, and gives nothing away.
func (t Token) Hint() string {
	sum := sha256.Sum256(t.secret[:])
	return idEncoding.EncodeToString(sum[len(digest{}):][:5])
}

// String keeps the token out of logs.
func (t Token) String() string { return "token of " + t.ID.String() }

func (t Token) digest() digest {
	sum := sha256.Sum256(t.secret[:])
	return digest(sum[:])
}

// idDigits has each byte's place in the alphabet, or -1.
var idDigits = func() (digits [256]int8) {
	for c := range digits {
		digits[c] = int8(strings.IndexByte(idAlphabet, byte(c)))
	}
	return digits
}()

// decodeText fills dst from text, which must be its one canonical spelling. It
// stands in for encoding/base32, which skips newlines and ignores spare bits.
func decodeText(dst []byte, text string) bool {
	if len(text) != idEncoding.EncodedLen(len(dst)) {
		return false
	}
	var bits, held uint
	for _, c := range []byte(text) {
		digit := idDigits[c]
		if digit < 0 {
			return false
		}
		if bits, held = bits<<5|uint(digit), held+5; held >= 8 {
			held -= 8
			dst[0], dst = byte(bits>>held), dst[1:]
		}
	}
	return bits&(1<<held-1) == 0
}
