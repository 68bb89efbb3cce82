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

  <artifactId>gradwire-testkit</artifactId>
  <description>The contract suites for users' codecs and adapters.</description>

  <properties>
    <module.name>io.gradwire.testkit</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-collectives</artifactId>
    </dependency>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-training</artifactId>
    </dependency>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-parameter-server</artifactId>
    </dependency>
    <!-- Whoever extends a suite brings JUnit, so the command line ships without it. -->
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>com.code-intelligence</groupId>
      <artifactId>jazzer</artifactId>
      <version>0.30.0</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <executions>
          <execution>
            <id>default-test</id>
            <configuration>
              <excludes>
                <exclude>**/BuiltInCodecsTest.java</exclude>
              </excludes>
            </configuration>
          </execution>
          <execution>
            <id>on-vectors</id>
            <goals>
              <goal>test</goal>
            </goals>
            <configuration>
              <argLine>--add-modules jdk.incubator.vector</argLine>
              <includes>
                <include>**/BuiltInCodecsTest.java</include>
              </includes>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
