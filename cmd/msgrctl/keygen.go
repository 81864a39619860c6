package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

// keyTypes has each type of key, by Ceph's name for it, with who accepts it.
var keyTypes = map[string]struct {
	kind    cephx.KeyType
	takenBy string
}{
	"aes": {cephx.KeyAES, "An aes key is only for a Ceph older than 19.2.6 or 20.2.4, which replaced it (CVE-2025-30156).\n" +
		"A cluster that was made by those releases or later ones refuses it."},
	"aes256k": {cephx.KeyAES256K, "Ceph takes aes256k keys from 19.2.6 and 20.2.4 on.\n" +
		"An older Ceph cannot read a keyring that holds one: for that, give --type aes."},
}

func newKeygenCommand() *cobra.Command {
	var output, typeName string
	var caps []string
	cmd := &cobra.Command{
		Use:   "keygen NAME...",
		Short: "Make a cephx keyring that Ceph's tools also read",
		Long:  "Make a cephx keyring that Ceph's tools also read.\n\n" + keyTypes["aes256k"].takenBy,
		Example: "  msgrctl keygen osd.0 osd.1 client.admin -o keyring\n" +
			"  msgrctl keygen client.backup --cap 'mon=allow r' >> keyring",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			keyType, known := keyTypes[typeName]
			if !known {
				return cli.Usagef("--type %q is not one of %s", typeName, keysOf(keyTypes))
			}
			text, err := generateKeyring(keyType.kind, names, caps)
			if err != nil {
				return cli.Usagef("%w", err)
			}
			if output != "" {
				err = createPrivate(output, text)
			} else {
				_, err = cmd.OutOrStdout().Write(text)
			}
			if err == nil {
				// As comments, so that a keyring stays whole if both outputs go to it.
				fmt.Fprintln(cmd.ErrOrStderr(), "# "+strings.ReplaceAll(keyType.takenBy, "\n", "\n# "))
			}
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to a new `file` that only you can read, not to standard output")
	cmd.Flags().StringVarP(&typeName, "type", "t", "aes256k", "the `type` of the keys: "+keysOf(keyTypes))
	cmd.Flags().StringArrayVar(&caps, "cap", nil, "give each name a Ceph capability, as `service=caps`; may be repeated")
	return cmd
}

func generateKeyring(kind cephx.KeyType, names, capFlags []string) ([]byte, error) {
	caps := map[string]string{}
	for _, flag := range capFlags {
		service, value, ok := strings.Cut(flag, "=")
		if _, repeated := caps[service]; !ok || repeated {
			return nil, fmt.Errorf("--cap %q: give one for each service, such as 'mon=allow r'", flag)
		}
		caps[service] = value
	}
	keyring := cephx.Keyring{}
	for _, name := range names {
		key, err := cephx.NewKey(kind)
		if err != nil {
			return nil, err
		}
		keyring[name] = cephx.Entry{Key: key, Caps: caps}
	}
	return keyring.Encode()
}

// createPrivate never replaces a file, whose keys could not be had again.
func createPrivate(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and its keys would be lost: to add to it, use >> in place of -o", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // Half a keyring is of no use.
	}
	return err
}
