package session

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"go.uber.org/zap"
)

// The ledger file is a format byte and a notice. It is not sealed, so that
// blocks and revocations outlast a change of secret; it holds no credential.
const formatLedger = 1

func (m *Manager) loadLedger() {
	if m.opts.LedgerFile == "" {
		return
	}
	var n notice
	data, err := os.ReadFile(m.opts.LedgerFile)
	if err == nil {
		if err = errMalformed; len(data) > 0 && data[0] == formatLedger {
			err = decode(data[1:], &n)
		}
	}
	if err == nil {
		m.ledger.record(&n, 0) // the store's clock is not known yet
	} else if !errors.Is(err, fs.ErrNotExist) {
		m.log().Warn("cannot read this node's copy of revocations and blocks; relying on the store's",
			zap.String("file", m.opts.LedgerFile), zap.Error(err))
	}
}

func (m *Manager) saveLedger() {
	if m.opts.LedgerFile == "" {
		return
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	if !m.ledger.unsaved.Swap(false) {
		return
	}
	data := append([]byte{formatLedger}, encode(&notice{facts: m.ledger.all()})...)
	if err := ReplaceFile(m.opts.LedgerFile, data); err != nil {
		m.log().Warn("cannot save this node's copy of revocations and blocks; make its directory writable",
			zap.String("file", m.opts.LedgerFile), zap.Error(err))
	}
}

// ReplaceFile writes a file that only its owner can read, whole or not at all.
func ReplaceFile(name string, data []byte) error {
	dir := filepath.Dir(name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, filepath.Base(name)+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
