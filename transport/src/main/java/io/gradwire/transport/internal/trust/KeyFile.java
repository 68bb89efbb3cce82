package io.gradwire.transport.internal.trust;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.SYNC;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.interfaces.EdECPrivateKey;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads and writes a private key as PKCS #8 in PEM (RFC 8410), the format that OpenSSL also writes.
 */
public final class KeyFile {
  private static final Logger LOG = LoggerFactory.getLogger(KeyFile.class);
  private static final String BEGIN = "-----BEGIN PRIVATE KEY-----";
  private static final String END = "-----END PRIVATE KEY-----";
  private static final Pattern PEM = Pattern.compile(BEGIN + "([^-]*)" + END);

  private KeyFile() {}

  /**
   * Returns the path that a setting names. If the setting holds a pasted key, the error does not
   * quote it.
   */
  public static Path path(String setting, String name) {
    if (name.contains("PRIVATE KEY") || name.lines().count() > 1) {
      throw new IllegalArgumentException(
          setting + " holds a file's contents; put them in a file, and give its name");
    }
    return Path.of(name);
  }

  /** Reads a key. Error messages never quote the file's contents. */
  public static KeyIdentity read(Path file) {
    try {
      Matcher block = PEM.matcher(TextFile.read(file));
      byte[] encoded = Base64.getMimeDecoder().decode(block.find() ? block.group(1) : "");
      EdECPrivateKey key =
          (EdECPrivateKey)
              KeyFactory.getInstance(KeyIdentity.ALGORITHM)
                  .generatePrivate(new PKCS8EncodedKeySpec(encoded));
      if (isPosix(file)
          && Files.getPosixFilePermissions(file).contains(PosixFilePermission.OTHERS_READ)) {
        LOG.warn("Every user of this machine can read the key {}; run chmod 600 on it", file);
      }
      return KeyIdentity.ofSeed(key.getBytes().orElseThrow(), false);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "cannot read the key file %s (%s); name a file that gradwire keygen has made",
              file,
              TextFile.reason(e)),
          e);
    } catch (GeneralSecurityException | IllegalArgumentException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s holds no unencrypted Ed25519 private key; name a file that gradwire keygen has"
                  + " made",
              file),
          e);
    }
  }

  /** Creates a key file that only its owner can read. Never overwrites an existing file. */
  public static void write(KeyIdentity identity, Path file) {
    String key = Base64.getEncoder().encodeToString(identity.keyPair().getPrivate().getEncoded());
    FileAttribute<?>[] ownerOnly =
        isPosix(file)
            ? new FileAttribute<?>[] {
              PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rw-------"))
            }
            : new FileAttribute<?>[0];
    try (SeekableByteChannel out =
        Files.newByteChannel(file, Set.of(CREATE_NEW, WRITE, SYNC), ownerOnly)) {
      out.write(ByteBuffer.wrap(String.join("\n", BEGIN, key, END, "").getBytes(UTF_8)));
    } catch (FileAlreadyExistsException e) {
      throw new IllegalArgumentException(
          file + " exists already; name a new file, or pass --show for its fingerprint", e);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot write %s (%s); name a file in a folder of yours",
              file,
              TextFile.reason(e)),
          e);
    }
  }

  private static boolean isPosix(Path file) {
    return file.getFileSystem().supportedFileAttributeViews().contains("posix");
  }
}
