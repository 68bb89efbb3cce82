package io.gradwire.it;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.parsers.ParserConfigurationException;
import javax.xml.xpath.XPathConstants;
import javax.xml.xpath.XPathExpressionException;
import javax.xml.xpath.XPathFactory;
import org.w3c.dom.NodeList;
import org.xml.sax.SAXException;

/** Lists the artifacts of this build, by reading its poms. */
final class BuildArtifacts {
  static final Path ROOT = Path.of(System.getProperty("project.root"));
  static final String VERSION = select(ROOT.resolve("pom.xml"), "/project/version").get(0);

  record Artifact(String name, Path folder) {
    /** The published pom. */
    Path pom() {
      Path rewritten = folder.resolve("target/published.pom");
      return Files.exists(rewritten) ? rewritten : folder.resolve("pom.xml");
    }

    boolean hasJar() {
      return !select(pom(), "/project/packaging").contains("pom");
    }

    Path jar() {
      return folder.resolve("target").resolve(file("jar"));
    }

    String file(String extension) {
      return name + "-" + VERSION + "." + extension;
    }
  }

  private BuildArtifacts() {}

  /** The folders of all modules. */
  static List<Path> modules() {
    return ofPom(ROOT, "/project/modules/module").stream().map(ROOT::resolve).toList();
  }

  /** The artifacts of a release: the parent, and every module that is not marked as unpublished. */
  static List<Artifact> published() {
    return Stream.concat(Stream.of(ROOT), modules().stream())
        .filter(folder -> !ofPom(folder, "/project/properties/unpublished").contains("true"))
        .map(folder -> new Artifact(ofPom(folder, "/project/artifactId").get(0), folder))
        .toList();
  }

  static List<Artifact> publishedJars() {
    return published().stream().filter(Artifact::hasJar).toList();
  }

  private static List<String> ofPom(Path folder, String xpath) {
    return select(folder.resolve("pom.xml"), xpath);
  }

  /** The text of each element that matches the XPath. */
  static List<String> select(Path xml, String xpath) {
    try {
      NodeList nodes =
          (NodeList)
              XPathFactory.newInstance()
                  .newXPath()
                  .evaluate(
                      xpath,
                      DocumentBuilderFactory.newInstance().newDocumentBuilder().parse(xml.toFile()),
                      XPathConstants.NODESET);
      return IntStream.range(0, nodes.getLength())
          .mapToObj(i -> nodes.item(i).getTextContent())
          .toList();
    } catch (IOException
        | ParserConfigurationException
        | SAXException
        | XPathExpressionException e) {
      throw new IllegalStateException("cannot read " + xml, e);
    }
  }

  static List<Path> list(Path folder) throws IOException {
    try (Stream<Path> entries = Files.list(folder)) {
      return entries.sorted().toList();
    }
  }

  /** All files under the folder, recursively. */
  static List<Path> files(Path folder) throws IOException {
    try (Stream<Path> entries = Files.walk(folder)) {
      return entries.filter(Files::isRegularFile).sorted().toList();
    }
  }
}
