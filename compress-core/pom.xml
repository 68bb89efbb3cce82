<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.gradwire</groupId>
    <artifactId>gradwire-parent</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>

  <artifactId>gradwire-compress-core</artifactId>
  <description>Tensors to frames and back.</description>

  <properties>
    <!-- javac 17 always warns about an incubating module, and no flag silences it. -->
    <fail.on.warning>false</fail.on.warning>
    <test.jvm>--add-modules jdk.incubator.vector</test.jvm>
  </properties>

  <dependencies>
    <dependency>
      <groupId>at.yawk.lz4</groupId>
      <artifactId>lz4-java</artifactId>
      <version>${lz4.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <configuration>
          <compilerArgs>
            <arg>--add-modules</arg>
            <arg>jdk.incubator.vector</arg>
          </compilerArgs>
        </configuration>
        <executions>
          <execution>
            <id>default-compile</id>
            <configuration>
              <!-- In module-info.java, this would make javac warn in every module that requires ours. -->
              <compilerArgs combine.children="append">
                <arg>--add-reads</arg>
                <arg>io.gradwire.compress=jdk.incubator.vector</arg>
              </compilerArgs>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>slow</id>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-surefire-plugin</artifactId>
            <executions>
              <!-- The default run takes the machine's widest vectors; this one holds them to 256 bits. -->
              <execution>
                <id>narrow-vectors</id>
                <goals>
                  <goal>test</goal>
                </goals>
                <configuration>
                  <argLine>--add-modules jdk.incubator.vector -XX:+IgnoreUnrecognizedVMOptions -XX:UseAVX=2</argLine>
                  <includes>
                    <include>**/KernelParityTest.java</include>
                  </includes>
                  <reportNameSuffix>avx2</reportNameSuffix>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
