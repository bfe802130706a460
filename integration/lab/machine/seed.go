package machine

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
)

// Seed is the files that a machine gets at its first boot. The zero Seed is empty.
type Seed struct {
	entries []entry
	err     error
}

type entry struct {
	header  tar.Header
	content []byte
}

func (s *Seed) add(path string, header tar.Header, content []byte) {
	header.Name, header.Size = strings.TrimPrefix(path, "/"), int64(len(content))
	s.entries = append(s.entries, entry{header, content})
}

// Write adds a file that root owns.
func (s *Seed) Write(path, content string, mode fs.FileMode) {
	s.add(path, tar.Header{Mode: int64(mode)}, []byte(content))
}

// Copy adds a file of this machine, which all may read. Archive reports a failure.
func (s *Seed) Copy(path, source string, owner int) {
	content, err := os.ReadFile(source)
	s.err = errors.Join(s.err, err)
	s.add(path, tar.Header{Mode: 0o644, Uid: owner, Gid: owner}, content)
}

// Mkdir adds a directory, whose group has the same number as its owner.
func (s *Seed) Mkdir(path string, owner int) {
	s.add(path+"/", tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, Uid: owner, Gid: owner}, nil)
}

// enable makes a unit, whose file is in dir, start together with another unit.
func (s *Seed) enable(other, dir, unit string) {
	s.add("/etc/systemd/system/"+other+".wants/"+unit, tar.Header{Typeflag: tar.TypeSymlink, Linkname: dir + "/" + unit}, nil)
}

// Connect puts the machine's address on a bridge, with its network card as the only port. It gets no route out.
func (s *Seed) Connect(bridge string, address netip.Prefix) {
	const dir = "/etc/systemd/network/"
	s.Write(dir+"bridge.netdev", fmt.Sprintf("[NetDev]\nName=%s\nKind=bridge\nMACAddress=%s\n", bridge, macOf(address.Addr())), 0o644)
	s.Write(dir+"bridge.network", fmt.Sprintf("[Match]\nName=%s\n[Network]\nAddress=%s\nLinkLocalAddressing=no\n", bridge, address), 0o644)
	s.Write(dir+"uplink.network", fmt.Sprintf("[Match]\nName=eth0\n[Network]\nBridge=%s\n", bridge), 0o644)
	s.enable("multi-user.target", "/lib/systemd/system", "systemd-networkd.service")
	s.enable("network-online.target", "/lib/systemd/system", "systemd-networkd-wait-online.service")
}

// Admit lets the holder of a key log in as root.
func (s *Seed) Admit(key Key) {
	s.Copy("/root/.ssh/authorized_keys", key.public(), 0)
	// Under emulation, PAM's session costs more than most commands do.
	s.Write("/etc/ssh/sshd_config.d/lab.conf", "UsePAM no\nPasswordAuthentication no\nMaxStartups 100\nMaxSessions 100\n", 0o644)
}

const journalUnit = `[Unit]
Description=Copy the journal of %[2]s out of the machine

[Service]
ExecStart=journalctl --boot --follow --no-tail --no-hostname --unit %[2]s
StandardOutput=file:/dev/virtio-ports/%[1]s
`

// ExportJournal has a unit's journal copied, as it grows, to the file that Machine.Journals has under
// name, which must consist of letters. It can then be read after the machine has lost its power.
func (s *Seed) ExportJournal(name, unit string) {
	exporter := "lab-journal-" + name + ".service"
	s.Write("/etc/systemd/system/"+exporter, fmt.Sprintf(journalUnit, name, unit), 0o644)
	// The port starts the unit. A unit that waited for its port would time out in a slow boot.
	s.enable(`dev-virtio\x2dports-`+name+".device", "/etc/systemd/system", exporter)
}

// Archive returns the seed as a tar file, to be unpacked at the machine's root.
func (s *Seed) Archive() ([]byte, error) {
	var archive bytes.Buffer
	writer, err := tar.NewWriter(&archive), s.err
	for _, e := range s.entries {
		errHeader := writer.WriteHeader(&e.header)
		_, errContent := writer.Write(e.content)
		err = errors.Join(err, errHeader, errContent)
	}
	err = errors.Join(err, writer.Close())
	return archive.Bytes(), err
}

// Save writes the seed's archive to a file.
func (s *Seed) Save(path string) error {
	archive, err := s.Archive()
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o600)
}
