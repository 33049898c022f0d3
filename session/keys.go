package session

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// The first byte of everything that is stored.
const (
	formatReplaced = 0 // the note that a login leaves in place of the old session
	formatSealed   = 1
)

// RevisionSize is how many leading bytes tell one write of a record from
// every other: the format and the nonce.
const RevisionSize = 1 + chacha20poly1305.NonceSizeX

const minSecretSize = 16

// Keys are derived from the operator's secrets. The first seals new sessions;
// the others only serve sessions that were sealed with them.
type Keys []*key

type key struct {
	// XChaCha's nonces are long enough to be random however busy the fleet is.
	aead        cipher.AEAD
	tagKey      []byte
	fingerprint string
}

// NewKeys derives keys from the current secret and any older ones. Space
// around a secret, such as a file's last newline, is not part of it.
func NewKeys(secrets ...string) (Keys, error) {
	if len(secrets) == 0 {
		return nil, errors.New("no secret")
	}
	var keys Keys
	for i, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) < minSecretSize {
			return nil, fmt.Errorf("secret %d is shorter than %d characters; make one with: openssl rand -base64 32", i+1, minSecretSize)
		}
		material, err := hkdf.Key(sha256.New, []byte(secret), nil, "caddy-sessions 1", 72)
		if err != nil {
			return nil, err
		}
		aead, err := chacha20poly1305.NewX(material[:32])
		if err != nil {
			return nil, err
		}
		keys = append(keys, &key{aead: aead, tagKey: material[32:64], fingerprint: string(material[64:])})
	}
	return keys, nil
}

// seal encrypts plain so that it opens only under the given name.
func (k *key) seal(plain, name []byte) []byte {
	data := make([]byte, RevisionSize, RevisionSize+len(plain)+k.aead.Overhead())
	data[0] = formatSealed
	rand.Read(data[1:])
	return k.aead.Seal(data, data[1:], plain, name)
}

// open returns what seal was given and the key it was sealed with, or a nil key.
func (ks Keys) open(data, name []byte) ([]byte, *key) {
	if len(data) < RevisionSize || data[0] != formatSealed {
		return nil, nil
	}
	for _, k := range ks {
		if plain, err := k.aead.Open(nil, data[1:RevisionSize], data[RevisionSize:], name); err == nil {
			return plain, k
		}
	}
	return nil, nil
}

func (k *key) userTag(user string) UserTag {
	var tag UserTag
	if user == "" {
		rand.Read(tag[:])
		return tag
	}
	mac := hmac.New(sha256.New, k.tagKey)
	mac.Write([]byte(fold(user)))
	return UserTag(mac.Sum(nil))
}

// fingerprints identifies the secrets to other nodes, without revealing them.
func (ks Keys) fingerprints() string {
	var all strings.Builder
	for _, k := range ks {
		all.WriteString(k.fingerprint)
	}
	return all.String()
}
